"""What a job takes into its containers: the project, [setup], and the launcher that uses them."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import shlex
import stat
import tarfile
import time
import zipfile
from collections.abc import Mapping, Sequence

from onepod.base import CODE
from onepod.config.env import secret_vars
from onepod.hosts.revision import revision_of, variables_of
from onepod.hosts.session import Session
from onepod.hosts.setup.requirements import read_requirements
from onepod.hosts.sync.scan import scan
from onepod.hosts.sync.send import check_root
from onepod.lifecycle.up import check_supported
from onepod.model.errors import UsageError
from onepod.model.jobs import JobSpec
from onepod.model.pods import PodSpec
from onepod.model.project import Project
from onepod.model.sizes import format_size
from onepod.protocol.wire import Json
from onepod.providers.gke.manifests import Work

CODE_BYTES = 8_000_000  # compressed. It is kept in the cluster's database, which is small.
_RAW_BYTES = 100_000_000
_COPIES = ".onepod-requirements"


def prepare(session: Session, spec: PodSpec, job: JobSpec) -> tuple[Work, dict[str, bytes]]:
    """The job, and the values of its secrets, which are in no part of it."""
    project, setup = session.project, session.project.setup
    check_supported(project, spec.provider)
    hang_timeout = project.pod.hang_timeout if job.hang_timeout is None else job.hang_timeout
    if hang_timeout or job.profile:
        raise UsageError(
            f"{'a hang timeout' if hang_timeout else '--profile'} cannot work on GKE, "
            "where onepod has no agent beside the job",
            "Limit the job with --timeout." if hang_timeout else "Use jax.profiler.trace in it.",
        )
    if job.env.get("ONEPOD_PDB") == "1":
        raise UsageError("--pdb cannot work on GKE, where onepod has no agent beside the job")
    if job.chips or job.after:
        raise UsageError(
            f"{'--chips' if job.chips else '--after'} cannot work on GKE, where Kueue admits "
            "whole slices in an order of its own",
            "Use a smaller type." if job.chips else "Chain commands: onepod wait && onepod run ...",
        )
    if job.queue and not dict(spec.options).get("queue"):
        raise UsageError("on GKE, a queue is Kueue's", "Name its LocalQueue: queue in [gke].")
    args = session.command_args(job.command, job.env)
    command = args["command"]
    argv = ["bash", "-c", command] if isinstance(command, str) else command
    secrets = {name: os.fsencode(args["env"].pop(name)) for name in args["secrets"]}
    for text in (*argv, *args["env"].values()):
        if re.search("[\ud800-\udfff]", text):
            raise UsageError(f"{text!a} is not UTF-8, and Kubernetes takes nothing else")
    requirements = read_requirements(project, _COPIES)
    packages = [word for path in requirements.paths for word in ("-r", path)]
    packages += [word for path in setup.editable for word in ("-e", path)]
    for entry in setup.pip:
        packages += shlex.split(entry) if entry.startswith("-") else [entry]
    order = {
        "work": session.work,
        "python": setup.python,
        "packages": packages,
        "steps": [
            (f"step {step.name}", ("bash", "-e", "-c", step.run), session.select(step.workers))
            for step in setup.steps
        ],
        "secrets": list(secrets),
        "timeout": job.timeout,
        "grace": (grace := project.pod.grace if job.grace is None else job.grace),
        "keep": [*dict(spec.options).get("keep", "").splitlines(), *job.keep],
    }
    for name, secret in secret_vars(project).items():
        if any(secret in text for text in (*packages, *(step.run for step in setup.steps))):
            raise UsageError(
                f"on GKE, set-up is stored in a ConfigMap, and it holds the secret {{{{{name}}}}}",
                "Use it in [env], and have set-up read that variable.",
            )
    commit, dirty = revision_of(project.root) if job.sync else ("", False)
    args["env"] = variables_of(commit, dirty) | args["env"]
    record = {
        "name": job.checked().name,
        "command": command,
        "started": time.time(),
        "timeout": order["timeout"],
        "down": job.down,
        **({"git_commit": commit, "git_dirty": dirty} if commit else {}),
    }
    code = _pack(project, requirements.copies) if job.sync else b""
    work = Work(
        record, argv, args["env"], list(secrets), _launcher(order), code, job.retries, grace
    )
    return work, secrets


def _launcher(order: Json) -> bytes:
    paths = ["__init__.py", "agent/secrets.py", "agent/devices.py", "agent/jobs/stopping.py"]
    paths += [f"protocol/{name}.py" for name in ("__init__", "messages", "verdict")]
    for folder in ("base", "cluster", "agent/hooks"):
        names = sorted(os.listdir(f"{CODE}/onepod/{folder}"))
        paths += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    sources = {f"onepod/{path}": path for path in paths} | {
        "__main__.py": "jobs/jobset/launcher.py"
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("order.json", json.dumps(order))
        for package in ("agent", "agent/jobs"):
            archive.writestr(f"onepod/{package}/__init__.py", "")
        for name, path in sources.items():
            with open(os.path.join(CODE, "onepod", path), "rb") as file:
                archive.writestr(name, file.read())
    return buffer.getvalue()


def _pack(project: Project, copies: Sequence[tuple[str, str]]) -> bytes:
    check_root(project.root)
    found = scan(project.root, project.exclude)
    sizes = {path: status[1] for path, status in found.items()}
    if sum(sizes.values()) > _RAW_BYTES:
        raise _too_large(sizes)
    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for path, status in found.items():
            source, entry = os.path.join(project.root, path), tarfile.TarInfo(path)
            entry.mode, entry.mtime = stat.S_IMODE(status[0]), max(status[2], 0) // 10**9
            if stat.S_ISREG(status[0]):
                with open(source, "rb") as file:
                    _add(tar, entry, file.read())
            elif stat.S_ISLNK(status[0]):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(source)
                tar.addfile(entry)
            else:
                entry.type = tarfile.DIRTYPE
                tar.addfile(entry)
            if buffer.tell() > CODE_BYTES:
                raise _too_large(sizes)
        for name, text in copies:
            _add(tar, tarfile.TarInfo(f"{_COPIES}/{name}"), text.encode())
    return buffer.getvalue()


def _add(tar: tarfile.TarFile, entry: tarfile.TarInfo, data: bytes) -> None:
    entry.size = len(data)
    tar.addfile(entry, io.BytesIO(data))


def _too_large(sizes: Mapping[str, int]) -> UsageError:
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    return UsageError(
        f"the project is too large for GKE: the limit is {format_size(CODE_BYTES)} compressed, "
        f"and {format_size(_RAW_BYTES)} before",
        "The largest: " + ", ".join(f"{path} ({format_size(sizes[path])})" for path in largest),
        "Leave files out with exclude in [sync], or put them in the image or a bucket.",
    )
