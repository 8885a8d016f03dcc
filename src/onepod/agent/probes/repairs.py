"""What `doctor --fix` can do to a host. Each checks again first, and says why it did not act."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess

from onepod.agent import devices, logind
from onepod.agent.probes import health
from onepod.agent.probes.owner import Process
from onepod.base import processes
from onepod.protocol import messages as m
from onepod.protocol.request import Failure


def remove_lock(args: m.Repair) -> None:
    if devices.holders() or health.lock_state()["pid"]:
        raise Failure("failed", "a program has started to use the chips")
    path = devices.rooted(health.LOCK_FILE)
    try:
        os.unlink(path)
    except PermissionError:
        _sudo("rm", "-f", path)
    except FileNotFoundError:
        return


def enable_hugepages(args: m.Repair) -> None:
    path = devices.rooted(health.HUGEPAGES)
    try:
        with open(path, "w") as file:
            file.write("always\n")
    except PermissionError:
        _sudo("tee", path, text="always\n")


def keep_shared_memory(args: m.Repair) -> None:
    if not logind.linger():
        raise Failure("failed", "loginctl refused; ask root to run: loginctl enable-linger USER")


def end_holders(args: m.Repair) -> None:
    """Only the very processes that the user agreed to: a pid may have been used again."""
    agreed = {(pid, started) for pid, started in args["processes"]}
    owners = map(Process, set(devices.holder_folders().values()))
    pids = {owner.pid for owner in owners if (owner.pid, owner.started()) in agreed}
    for number in (signal.SIGTERM, signal.SIGKILL):
        processes.send_signal(pids, number)
        pids = processes.await_end(pids, 3)
    if pids:
        raise Failure("failed", f"process {min(pids)} did not end")


def _sudo(*argv: str, text: str = "") -> None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["sudo", "-n", *argv]
        subprocess.run(command, input=text.encode(), capture_output=True, timeout=5, check=True)
        return
    raise Failure("failed", "it needs root, and sudo did not give that without a password")


REPAIRS = {
    "stale-lock": remove_lock,
    "hugepages-off": enable_hugepages,
    "chip-busy": end_holders,
    "shm-removed": keep_shared_memory,
}
