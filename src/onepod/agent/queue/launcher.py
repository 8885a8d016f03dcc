"""Starts the scheduler for the agent, wakes it, and hands it the secrets of waiting jobs."""

from __future__ import annotations

import contextlib
import subprocess

from onepod.agent.host import Host
from onepod.agent.jobs import records
from onepod.base import disk, python_command, sockets
from onepod.protocol import messages as m, wire

# Never on disk. The agent and the scheduler of each of the first three hosts hold them.
secrets: m.SecretsByBatch = {}


def keep_scheduler(host: Host) -> None:
    if records.queue_summary(host)["is_open"]:
        wake(host)


def wake(host: Host, new: m.SecretsByBatch | None = None) -> None:
    secrets.update(new or {})
    path = f"{host.folder}/queue/clerk.sock"
    with disk.lock(f"{host.folder}/queue/clerk.lock"):
        try:
            scheduler = sockets.connect(path)
        except OSError:
            new = dict(secrets)
            argv = python_command(
                "onepod.agent.queue.scheduler", host.folder, host.version, str(host.worker)
            )
            with sockets.listen(path) as listener:
                subprocess.run(argv, stdin=listener.fileno(), cwd="/")
                scheduler = sockets.connect(path)
        with contextlib.closing(scheduler):
            scheduler.sendall(wire.encode(new or {}))
