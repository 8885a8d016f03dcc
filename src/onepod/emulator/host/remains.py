"""Finds the processes of hosts, to end or limit them, and removes deleted hosts' files.

A process belongs to a host if its environment has the host's marker, or if its parent belongs.
The marker is the random name of the host's root folder, so this works after a crash too.
"""

from __future__ import annotations

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MARKER = "ONEPOD_EMULATED_HOST"
_MARKED = re.compile(rb"(?:^|[\0 ])" + MARKER.encode() + rb"=(\w+)")


class _Process(NamedTuple):
    pid: int
    parent: int
    marker: str


def remove_hosts(roots: Collection[Path], sessions: Iterable[int] = ()) -> None:
    """`sessions` are processes known to be the hosts', whatever their environment now holds."""
    if roots:
        end_processes({root.name for root in roots}, set(sessions))
    for root in roots:
        shutil.rmtree(root, ignore_errors=True)
        if root.exists():  # a job left a folder that its owner may not write to
            subprocess.run(["chmod", "-R", "u+rwX", root], stderr=subprocess.DEVNULL)
            shutil.rmtree(root, ignore_errors=True)


def processes_of(root: Path) -> set[int]:
    return _members({root.name}, set())


def limit_files(pids: Iterable[int], size: int | None) -> None:
    """Makes writes past `size` fail, as on a full disk. None lifts the limit. Linux only."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError, AttributeError):
            _, hard = resource.prlimit(pid, resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (hard if size is None else size, hard))


def end_processes(markers: set[str], sessions: set[int]) -> None:
    # Stopped first: a process that died at once would orphan a child that has no marker.
    stopped: set[int] = set()
    for _ in range(100):
        found = _members(markers, sessions | stopped) - stopped
        if not found:
            break
        _send(found, signal.SIGSTOP)
        stopped |= found
    _send(stopped, signal.SIGKILL)
    deadline = time.monotonic() + 5
    while stopped and time.monotonic() < deadline:
        time.sleep(0.005)
        stopped &= {process.pid for process in _processes()}


def _members(markers: set[str], known: set[int]) -> set[int]:
    processes = [process for process in _processes() if process.pid != os.getpid()]
    members = {p.pid for p in processes if p.marker in markers or p.pid in known}
    while children := {p.pid for p in processes if p.parent in members} - members:
        members |= children
    return members


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _processes() -> Iterator[_Process]:
    """Every process but the zombies."""
    for pid, parent, state, environment in _from_proc() if sys.platform == "linux" else _from_ps():
        if not state.startswith(b"Z"):
            match = _MARKED.search(environment)
            yield _Process(int(pid), int(parent), match[1].decode() if match else "")


def _from_proc() -> Iterator[list[bytes]]:
    for pid in filter(bytes.isdigit, os.listdir(b"/proc")):
        with suppress(OSError, ValueError):
            with open(b"/proc/%s/stat" % pid, "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
            environment = b""
            with suppress(PermissionError), open(b"/proc/%s/environ" % pid, "rb") as file:
                environment = file.read()
            yield [pid, parent, state, environment]


def _from_ps() -> Iterator[list[bytes]]:
    command = ["ps", "-xwwE", "-o", "pid=,ppid=,state=,command="]
    listing = subprocess.run(command, capture_output=True)
    for line in listing.stdout.splitlines():
        if len(fields := line.split(None, 3)) == 4 and fields[0].isdigit() and fields[1].isdigit():
            yield fields
