"""Whether a host is in use."""

from __future__ import annotations

import contextlib
import glob
import os
import socket
import time

from onepod.agent import devices
from onepod.agent.deletion import programs
from onepod.agent.host import Host
from onepod.agent.jobs import chips, records
from onepod.base import disk, sockets
from onepod.protocol import messages as m, ops
from onepod.protocol.call import Call
from onepod.protocol.deletion import QUEUED, WAITING


def idleness(host: Host, everyones: bool = True) -> m.Idle:
    """What is using the host, if anything, and else for how many seconds nothing has.

    Without `everyones`, only onepod is to go from the host, which ends no other program.
    """
    program, typed = programs.survey(host.home) if everyones else ("", 0.0)
    is_open = records.queue_summary(host)["is_open"]
    if use := _use(host) or program or (WAITING if is_open else ""):
        host.activity.last = time.time()
    last = max(last_use(host), typed)
    with contextlib.suppress(FileNotFoundError):
        last = max(last, os.path.getmtime(f"{host.folder}/queue/book"))
    return {"use": use, "seconds": time.time() - last}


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
    return max(host.activity.last, end["time"] if end else 0)


def of_other_versions(host: Host) -> list[m.Idle]:
    """Each agent knows only of the commands that came through it."""
    answers: list[m.Idle] = []
    for path in glob.glob(f"{glob.escape(host.folder)}/*.sock"):
        if os.path.basename(path) == f"{host.version}.sock":
            continue
        near, far = socket.socketpair()
        with near, far, contextlib.suppress(FileNotFoundError, ConnectionError):
            with contextlib.closing(sockets.connect(path)) as bridge:
                sockets.send_descriptors(bridge, [far.fileno(), far.fileno()])
                reply = Call(near, ops.IDLE, {"everyones": False}, [host.worker]).receive(10)
            unknown: m.Idle = {"use": "another version of onepod", "seconds": 0}
            answers.append(reply.result if reply and not reply.error else unknown)
    return answers


def _use(host: Host) -> str:
    if (record := records.latest(host)) and record.is_running():
        return f"{QUEUED if record.job().get('is_queued') else 'job'} {record.id}"
    if job := chips.holder(host.folder):
        return f"{QUEUED} {job['id']}"
    if commands := [op for op in host.activity.running if not op.startswith(("job.", "terminal"))]:
        return f"onepod {commands[0]}"
    if disk.is_locked(f"{host.folder}/chips.lock"):
        return "a job that is starting"
    if holders := devices.holders():
        return f"process {min(holders.values())}, which holds the chips"
    launchers = glob.glob(f"{glob.escape(host.home)}/.onepod/supervisor/*/*/runs/*/*/steward.lock")
    if any(map(disk.is_locked, launchers)):
        return "a job's supervisor"
    return ""
