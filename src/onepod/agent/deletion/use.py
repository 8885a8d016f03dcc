"""Whether a host is in use."""

from __future__ import annotations

import contextlib
import glob
import os
import time

from onepod.agent import devices
from onepod.agent.deletion import programs
from onepod.agent.host import Host
from onepod.agent.jobs import chips, records
from onepod.base import disk
from onepod.protocol import kernel, messages as m


def idleness(host: Host, everyones: bool = True) -> m.Idle:
    """What is using the host, if anything, and else for how many seconds nothing has.

    Without `everyones`, only onepod is to go from the host, which ends no other program.
    """
    program, typed = programs.survey(host.home) if everyones else ("", 0.0)
    is_open = records.queue_summary(host)["is_open"]
    kind, use = _queued_job(host) or ("other", _use(host) or program)
    if not use:
        kind, use = ("waiting", "queued jobs") if is_open else ("", "")
    if use:
        host.activity.last = time.time()
    last = max(last_use(host), typed)
    with contextlib.suppress(FileNotFoundError):
        last = max(last, os.path.getmtime(f"{host.folder}/queue/book"))
    return {"kind": kind, "use": use, "seconds": time.time() - last}


def is_only_set_up(host: Host, began: float) -> bool:
    """Whether nothing is known to have been at work beside the step that began then."""
    record = records.latest(host)
    end = record.read("exit") if record else None
    has_run = (record and record.is_running()) or (end and end["time"] > began)
    is_shared = has_run or chips.holder(host.folder) or host.activity.running.count("exec") > 1
    return not (is_shared or programs.survey(host.home, began)[0])


def last_use(host: Host) -> float:
    """When a command or the latest job was last at work."""
    end = record.read("exit") if (record := records.latest(host)) else None
    cell = os.path.getmtime(path) if record and os.path.exists(path := _cell_file(record)) else 0
    return max(host.activity.last, end["time"] if end else 0, cell)


def _cell_file(record: records.Record) -> str:
    return f"{record.folder}/{kernel.BUSY}"


def _queued_job(host: Host) -> tuple[m.UseKind, str] | None:
    job = chips.holder(host.folder)
    return ("queued", f"queued job {job['id']}") if job and job.get("is_queued") else None


def _use(host: Host) -> str:
    has_idle_kernel = False
    if (record := records.latest(host)) and record.is_running():
        if "kernel" not in record.job() or disk.is_locked(_cell_file(record)):
            return f"job {record.id}"
        has_idle_kernel = True
    if commands := [op for op in host.activity.running if not op.startswith(("job.", "terminal"))]:
        return f"onepod {commands[0]}"
    if not has_idle_kernel and disk.is_locked(f"{host.folder}/chips.lock"):
        return "a job that is starting"
    if not has_idle_kernel and (holders := devices.holders()):
        return f"process {min(holders.values())}, which holds the chips"
    launchers = glob.glob(f"{glob.escape(host.home)}/.onepod/supervisor/*/*/runs/*/*/steward.lock")
    if any(map(disk.is_locked, launchers)):
        return "a job's supervisor"
    return ""
