"""The agent on one host: where it keeps things, and what commands see."""

from __future__ import annotations

import contextlib
import os
import re
from functools import partial
from importlib import import_module
from typing import Any, Callable

from onepod.agent import library
from onepod.agent.login import Profiles
from onepod.base import CODE, disk
from onepod.protocol import messages as m, ops
from onepod.protocol.channel import Connection
from onepod.protocol.node import Node
from onepod.protocol.request import Failure, Request

_JAX_PORT = "8482"
# Between hosts. The default key exchange of OpenSSH 9 takes several times the CPU of this one.
_QUICK = ("-oKexAlgorithms=^curve25519-sha256", "-oCiphers=^aes128-gcm@openssh.com")


class Host(Node):
    def __init__(self, worker: int, folder: str, version: str) -> None:
        super().__init__(worker, folder)
        self.version = version
        self.home = os.path.expanduser("~")
        self.caches = f"{self.home}/.onepod/caches"
        self.jobs = os.path.join(folder, "jobs")
        self.profiles = Profiles()
        self.has_unit = False  # of systemd's, which this process is in
        if route := disk.read_json(os.path.join(folder, "route.json")):
            super().take_route(route)
        library.publish(self.home)

    def operation(self, name: str) -> Callable[[Request[Any, Any, Any]], m.Empty]:
        op = ops.TABLE.get(name)
        if not op or not op.module:
            raise Failure("failed", f"the agent has no operation {name!r}")
        import_module(f"onepod.agent.ops.{op.module}")
        return partial(op.run, self)

    def take_route(self, route: m.Route) -> None:
        if route != self.route:
            from onepod.protocol import ssh

            disk.write_file(os.path.join(self.folder, "pod_key"), route["key"].encode())
            ssh.write_known_hosts(self.folder, route["hosts"])
            disk.write_json(os.path.join(self.folder, "route.json"), route)
            super().take_route(route)

    def dial(self, worker: int) -> Connection:
        from onepod.protocol import ssh

        peer = self.route["hosts"][worker]
        # ssh would look the home folder up in the password database, which may differ from HOME.
        config = os.path.join(self.home, ".ssh", "config")
        arguments = ["-F", config if os.path.exists(config) else os.devnull]
        arguments += _QUICK
        arguments += ssh.pinned(worker, peer, "pod_key") + ssh.destination(peer, peer["address"])
        return ssh.dial(arguments, self.folder, (self.version, self.route["pod"], worker), _bundle)

    def work_folder(self, work: str, for_job: bool = False) -> str:
        """Ready for a command to start in, with what set-up mounted.

        A job does not start without its data. Other commands do, so that the user can look.
        """
        if os.path.exists(f"{self.folder}/volumes.json"):
            from onepod.agent import volumes

            with contextlib.suppress(*() if for_job else (Failure,)):
                volumes.restore(self, work)
        if os.path.exists(f"{self.folder}/mounts.json"):
            from onepod.agent.mounts import restore

            restore(self, work)
        folder = f"{self.home}/{work}"
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    def path(self, work: str, path: str) -> str:
        """A path as a user gives it: absolute, under ~, or in the work folder."""
        return os.path.normpath(os.path.join(self.home, work, os.path.expanduser(path)))

    def _across_slices(self) -> dict[str, str]:
        """For libtpu and JAX. Compute Engine does not know that two slices are one pod."""
        hosts = self.route["hosts"]
        variables = {
            "MEGASCALE_COORDINATOR_ADDRESS": hosts[0]["address"],
            "MEGASCALE_NUM_SLICES": str(hosts[-1]["slice"] + 1),
            "MEGASCALE_SLICE_ID": str(hosts[self.worker]["slice"]),
        }
        return variables if hosts[-1]["slice"] else {}

    def _cache_settings(self, given: dict[str, str]) -> dict[str, str]:
        found = {}
        if "JAX_COMPILATION_CACHE_DIR" not in given:
            folders = "|".join(map(re.escape, (given["PWD"], self.home)))
            found = {
                "JAX_COMPILATION_CACHE_DIR": f"{self.caches}/jax",
                # These are for GPUs, and would put the folder's path into every key.
                "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
                # Else a profile shows the names and lines of the code that first made the entry.
                "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY": "true",
                "JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX": f"^({folders})/",
            }
        # Without SPMD, torch_xla has several processes, which must not share a cache.
        if given.get("XLA_USE_SPMD") == "1" and "dump_to" not in given.get("XLA_FLAGS", ""):
            found["XLA_PERSISTENT_CACHE_PATH"] = f"{self.caches}/xla"
        return found

    def environment(self, args: m.Environment, **ours: str) -> dict[str, str]:
        """The variables of a command, from a request's "work" and "env". The user's come last."""
        hosts = self.route["hosts"]
        users = args.get("env", {})
        base = self.profiles.login().variables
        port = users.get("JAX_COORDINATOR_PORT") or base.get("JAX_COORDINATOR_PORT", _JAX_PORT)
        environment = {
            "ONEPOD_WORKER": str(self.worker),
            "ONEPOD_NUM_WORKERS": str(len(hosts)),
            "ONEPOD_SLICE": str(hosts[self.worker]["slice"]),
            "ONEPOD_NUM_SLICES": str(hosts[-1]["slice"] + 1),
            "ONEPOD_HOSTS": ",".join(host["address"] for host in hosts),
            "ONEPOD_COORDINATOR": f"{hosts[0]['address']}:{port}",
            "PYTHONUNBUFFERED": "1",
            **self._across_slices(),
            **{
                name: value[self.worker] if isinstance(value, list) else value
                for name, value in args.get("defaults", {}).items()
            },
            **base,
            "PWD": f"{self.home}/{args['work']}",
            **ours,
            **users,
        }
        if "ONEPOD_JOB" in ours:  # only a job's Pythons have the hook that makes them safe
            environment = {**self._cache_settings(environment), **environment}
        path = [environment.get("PATH", os.defpath), f"{self.home}/.onepod/bin"]
        venv = f"{self.home}/.onepod/envs/{args['work']}"
        if os.path.isdir(venv) and "VIRTUAL_ENV" not in users:
            environment["VIRTUAL_ENV"] = venv
            path.insert(0, f"{venv}/bin")
        environment["PATH"] = users.get("PATH") or os.pathsep.join(path)
        return environment


def _bundle(python: str) -> bytes:
    """The one that this host got. A pod's hosts have one image, and so one Python."""
    with open(os.path.join(CODE, "agent.zip"), "rb") as file:
        return file.read()
