"""How a host learns that it is about to go: from the cloud, a deadline or systemd."""

from __future__ import annotations

import os
import time

from onepod.agent.host import Host
from onepod.agent.jobs import records
from onepod.base import metadata
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure

_CHECK_SECONDS = 1.0


def current(host: Host) -> str:
    """The notice that the host has: "preemption", "maintenance", "shutdown" or ""."""
    told = metadata.notice(address) if (address := metadata.server()) else ""
    return "shutdown" if told != "preemption" and _is_shutting_down(host) else told


def refuse_if_shutting_down(host: Host) -> None:
    if _is_shutting_down(host):
        raise Failure("failed", "it is shutting down")


def watch(host: Host, record: records.Record, job: m.Job) -> None:
    last_call, deadline = job.get("ending", (float("inf"), 0))
    while metadata.server() or deadline:
        time.sleep(_CHECK_SECONDS)
        if record.read("exit"):
            return
        if time.time() >= last_call:  # the rest of the time is for saving its files
            return stop_everywhere(host, record, max(0.0, deadline - time.time()) * 0.8)
        notice = current(host)
        # Maintenance may be an hour away. A job that nobody would restart is left to use it.
        if notice == "preemption" or (notice and job.get("recover")):
            return stop_everywhere(host, record)


def _is_shutting_down(host: Host) -> bool:
    return os.path.exists(f"{host.folder}/shutdown")


def stop_everywhere(host: Host, record: records.Record, grace: float | None = None) -> None:
    """All hosts at once, since a checkpoint needs them all."""
    order: m.StopJob = {"key": record.key, "stop": {"state": "lost", "worker": host.worker}}
    if grace is not None:
        order["grace"] = grace
    is_whole = host.route["mesh"] and "workers" not in record.job()
    host.tell(ops.JOB_STOP, order, range(host.peers.count) if is_whole else [host.worker])
