"""What the disk, libtpu's log and the kernel's say about a job that failed on this host.

The job monitor reads them, since only it knows the job's secrets. They are kept in exit.json.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
import subprocess
import time
from typing import Iterator

from onepod.agent import devices
from onepod.agent.secrets import Redactor
from onepod.base import disk
from onepod.protocol import messages as m

_PATH = os.environ.get("PATH", os.defpath)  # from before any job has set its own
_MOST_LINES, _LONGEST = 12, 400  # of each log
_MOST_FILES, _TAIL_BYTES = 32, 1 << 18
_PATIENCE = 2.0  # the other hosts are not stopped until this one has ended
_BY_THE_KERNEL = {128 + number for number in (4, 7, 9, 11)}
_JOURNAL_LAG = 0.1
_LIBTPU = re.compile(rb"^[EF]\d{4} .*", re.MULTILINE)
_KERNEL = re.compile(
    rb"^(\d+\.\d+) \S+ kernel: (.*(?:[Oo]ut of memory: Kill|: segfault at |traps: |Hardware Error"
    rb"|I/O error|(?:accel|gasket|vfio).*(?:[Ee]rror|[Ff]ail|[Ff]atal)).*)",
    re.MULTILINE,
)


def add_to(end: m.Exit, order: m.MonitorOrder, started: float, exit_file: int) -> None:
    """Only if the disk has room for them, which is taken here: the exit itself must be written."""
    if not end.get("code") or "stop" in end:
        return
    environment = order["environment"]

    def masked(data: bytes) -> bytes:
        redactor = Redactor(environment[name] for name in order["secrets"])
        return redactor.feed(data) + redactor.feed(b"")

    if end["code"] in _BY_THE_KERNEL:
        time.sleep(_JOURNAL_LAG)
    folder = environment.get("TPU_LOG_DIR") or devices.rooted("/tmp/tpu_logs")
    runtime = {line for data in _tails(folder, started) for line in _LIBTPU.findall(masked(data))}
    kernel = [line for at, line in _KERNEL.findall(masked(_kernel_log())) if float(at) >= started]
    by_time = sorted(runtime, key=lambda line: line[1:])
    disks = {"~": os.path.dirname(order["folder"]), "/tmp": devices.rooted("/tmp")}
    names = " and ".join(name for name, path in disks.items() if not disk.takes_a_write(path))
    full = f"disk: no space left on device for {names}\n" if names else ""
    for causes in filter(
        None, (full, full + _excerpt("tpu_logs", by_time) + _excerpt("kernel", kernel))
    ):
        room = b" " * len(json.dumps({**end, "causes": causes}))
        with contextlib.suppress(OSError):
            if os.pwrite(exit_file, room, 0) == len(room):
                end["causes"] = causes


def _excerpt(source: str, lines: list[bytes]) -> str:
    """The first lines tend to hold the cause, and the last the death."""
    lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = []
    return "".join(f"{source}: {line[:_LONGEST].decode(errors='replace')}\n" for line in lines)


def _tails(folder: str, started: float) -> Iterator[bytes]:
    """Of the files written since. Anyone may put anything there, so only plain files are read."""
    recent = []
    for name in devices.listing(folder):
        with contextlib.suppress(OSError):
            status = os.lstat(path := f"{folder}/{name}")
            if stat.S_ISREG(status.st_mode) and status.st_mtime >= started - 0.01:  # a coarse clock
                recent.append((status.st_mtime, path, status.st_size))
    for _, path, size in sorted(recent)[-_MOST_FILES:]:
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, "rb", buffering=0):
                yield os.pread(descriptor, _TAIL_BYTES, max(size - _TAIL_BYTES, 0))


def _kernel_log() -> bytes:
    """Not dmesg, whose clock drifts. A user who may not read the journal is shown nothing."""
    argv = ["journalctl", "--dmesg", "--quiet", "--no-pager", "--lines=2000", "--output=short-unix"]
    return _output(argv) or (_output(["sudo", "-n", *argv]) if devices.find_devices() else b"")


def _output(argv: list[str]) -> bytes:
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
            cwd="/",
            env={**os.environ, "PATH": _PATH},
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""
