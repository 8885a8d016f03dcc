"""Hands a job to a supervisor."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onepod.api import choose as api
from onepod.api import ondemand
from onepod.base import disk
from onepod.hosts.session import Command
from onepod.hosts.sync.index import check_sizes
from onepod.hosts.sync.scan import scan
from onepod.hosts.sync.send import check_root
from onepod.jobs.backend import scheduler_of
from onepod.jobs.base import Job
from onepod.jobs.gang import job as jobs
from onepod.jobs.supervised.job import SupervisedJob
from onepod.lifecycle import create as lifecycle
from onepod.model.accelerators import parse_accelerator
from onepod.model.durations import parse_duration
from onepod.model.errors import AccessError, CloudError, LinkError, NotFoundError, UsageError
from onepod.model.pods import Place, PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.protocol.wire import Json
from onepod.store import connections, journal
from onepod.store.pods import load_pod, spec_to_json


class Wishes(NamedTuple):
    """The flags of `run`."""

    command: Command
    name: str = ""
    env: Mapping[str, str] = {}
    variables: Mapping[str, str] = {}
    timeout: str | float | None = None
    sync: bool = True
    up: bool = False
    down: bool = False
    recover: bool = False
    retries: int = 0
    keep: Sequence[str] = ()


def launch(
    realm: Realm,
    project: Project,
    pod: str | None,
    settings: Mapping[str, object],
    wishes: Wishes,
    progress: Progress,
) -> Job:
    """Returns as soon as the supervisor runs. All that can be checked is checked before."""
    if wanted := ondemand.wanted(realm, project, pod, settings):  # its scheduler supervises
        session = ondemand.session_for(realm, project, wanted, wishes.up, progress)
        return scheduler_of(session).submit(wishes)
    spec = spec_for(realm, project, pod, settings, wishes, progress)
    order, secrets = _order(realm, project, spec, wishes)
    runs = journal.runs_folder(realm, spec.name)
    os.makedirs(runs, 0o700, exist_ok=True)
    with disk.lock(os.path.join(runs, "lock")):
        earlier = journal.unfinished(realm, spec.name)
        if earlier and all(earlier.order[key] == order[key] for key in _SAME_JOB):
            progress.note(f"Job {earlier.order['id']} is this same command and has not ended.")
            job = SupervisedJob(realm, earlier, progress)
        else:
            journal.refuse_if_unfinished(realm, spec.name)
            job_id = _next_id(realm, project, spec, progress)
            draft = os.path.join(runs, "draft")
            shutil.rmtree(draft, ignore_errors=True)
            _copy_project(project, os.path.join(draft, "code", order["work"]), wishes.sync)
            journal.write_new(draft, {**order, "id": job_id})
            os.rename(draft, os.path.join(runs, str(job_id)))
            job = SupervisedJob(realm, journal.load(realm, spec.name, job_id), progress)
        job.resume(secrets)
    return job


_SAME_JOB = ("command", "name", "work", "env", "variables", "down", "recover")


def spec_for(
    realm: Realm,
    project: Project,
    pod: str | None,
    settings: Mapping[str, object],
    wishes: Wishes,
    progress: Progress,
) -> PodSpec:
    """What to ask the cloud for, now or after a preemption."""
    if wishes.up:
        spec = api.wanted_spec(realm, project, pod, settings)
        api.check_setup(project, spec)
        record = load_pod(realm, spec.name)
        return record.spec if record and record.adopted else lifecycle.plan(realm, spec).spec
    info = api.open_session(realm, project, pod, progress).info
    if record := load_pod(realm, info.place.name):
        return record.spec
    provider, cloud_project, zone, name = info.place
    found = PodSpec(name, info.type, (zone,), cloud_project, provider, spot=info.spot)
    return found._replace(slices=info.hosts[-1].slice + 1)


def check_retries(retries: int) -> None:
    if not 0 <= retries < 1000:
        raise UsageError(f"--retries takes a number from 0 to 999, not {retries}")


def _order(
    realm: Realm, project: Project, spec: PodSpec, wishes: Wishes
) -> tuple[Json, dict[str, str]]:
    """What goes into the journal, and the secrets, which go only into the supervisor's memory."""
    if not wishes.sync and (wishes.up or wishes.recover):
        raise UsageError("--no-sync cannot go with --up or --recover: a new pod has no code")
    check_retries(wishes.retries)
    info = connections.recall(realm, spec.name) or PodInfo(Place("", "", "", spec.name), "queued")
    session = api.new_session(realm, info, project._replace(pod=PodSpec()), Progress())
    args = session.command_args(wishes.command, wishes.env)
    if wishes.sync:
        check_root(project.root)
    order = {
        "token": os.urandom(12).hex(),
        "started": time.time(),
        "name": jobs.checked_name(wishes.name, args["command"]),
        "command": args["command"],
        "work": args["work"],
        "env": {key: str(value) for key, value in wishes.env.items() if key not in args["secrets"]},
        "secrets": args["secrets"],
        "variables": dict(wishes.variables),
        "has_config": bool(project.file),
        "timeout": None if wishes.timeout is None else parse_duration(wishes.timeout),
        "spec": spec_to_json(spec),
        "hosts": info.hosts or parse_accelerator(spec.type).planned_hosts(spec.slices),
        **{key: getattr(wishes, key) for key in ("sync", "up", "down", "recover", "retries")},
    }
    return order, {name: args["env"][name] for name in args["secrets"]}


def _next_id(realm: Realm, project: Project, spec: PodSpec, progress: Progress) -> int:
    """Asks the pod, if there is one. That also finds bad credentials before the user leaves."""
    taken = journal.ids(realm, spec.name)
    try:
        info = connections.recall(realm, spec.name) or lifecycle.connect(
            realm, lifecycle.locate(realm, spec.name, spec), progress
        )
        session = api.new_session(realm, info, project, progress)
        taken += [job["id"] for job in jobs.records(session)]
        session.link.ask("job.free", {}, session.workers)
    except AccessError:
        raise
    except (NotFoundError, LinkError, CloudError):
        pass  # the supervisor deals with a pod that is not there, or does not answer
    return max(taken, default=0) + 1


def _copy_project(project: Project, target: str, with_files: bool) -> None:
    os.makedirs(target)
    paths = scan(project.root, project.exclude) if with_files else {}
    check_sizes(paths.items())
    for path, status in paths.items():
        source, copy = os.path.join(project.root, path), os.path.join(target, path)
        if stat.S_ISDIR(status[0]):
            os.mkdir(copy)
            os.chmod(copy, stat.S_IMODE(status[0]) | stat.S_IRWXU)
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
    if project.file:  # even if it is ignored, or a link
        config = os.path.join(target, os.path.basename(project.file))
        disk.remove(config)
        shutil.copy2(project.file, config)
