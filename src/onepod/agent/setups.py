"""When set-up had a host to itself. What appeared then, files or programs, can be had again."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Callable, Iterator, Mapping

from onepod.agent.devices import read
from onepod.base import disk

_TICK_SECONDS = 0.01  # by which files' and processes' times lag


@contextlib.contextmanager
def noted(folder: str, is_alone: Callable[[float], bool]) -> Iterator[None]:
    """`folder` is the agent's. `is_alone` is asked before and after, with when the step began."""
    was_alone, began = is_alone(time.time()), time.time() - _TICK_SECONDS
    try:
        yield
    finally:
        if was_alone and is_alone(began):
            with contextlib.suppress(OSError), open(f"{folder}/setups", "a") as file:
                file.write(f"{began} {time.time()}\n")


def spans(home: str) -> list[tuple[float, float]]:
    files = glob.glob(f"{glob.escape(home)}/.onepod/pods/*/setups")
    rows = (line.split() for file in files for line in read(file).splitlines())
    return [(float(row[0]), float(row[1])) for row in rows if len(row) == 2]


def chmod(ledger: str, modes: Mapping[str, int]) -> None:
    """That renews a file's ctime, by which set-up's are known. So the earlier one is noted."""
    times = disk.read_json(ledger) or {}
    for path, mode in modes.items():
        with contextlib.suppress(OSError):  # it has gone, or is another user's
            old = os.stat(path)
            os.chmod(path, mode)
            first, last = times.get(str(old.st_ino), (0, 0))
            first = first if last == old.st_ctime else old.st_ctime
            times[str(old.st_ino)] = (first, os.stat(path).st_ctime)
    if modes:
        disk.write_json(ledger, times)


def chmods(home: str) -> dict[tuple[int, float], float]:
    """By a file's inode and ctime: the ctime that it would have but for `chmod`."""
    files = glob.glob(f"{glob.escape(home)}/.onepod/pods/*/queue/snapshots.ctimes.json")
    rows = (row for file in files for row in (disk.read_json(file) or {}).items())
    return {(int(inode), last): first for inode, (first, last) in rows}
