"""When set-up had a host to itself. What appeared then, files or programs, can be had again."""

from __future__ import annotations

import contextlib
import glob
import time
from typing import Iterator

from onepod.agent.devices import read

_TICK_SECONDS = 0.01  # by which files' and processes' times lag


@contextlib.contextmanager
def noted(folder: str) -> Iterator[None]:
    """`folder` is the agent's."""
    began = time.time() - _TICK_SECONDS
    try:
        yield
    finally:
        with contextlib.suppress(OSError), open(f"{folder}/setups", "a") as file:
            file.write(f"{began} {time.time()}\n")


def spans(home: str) -> list[tuple[float, float]]:
    files = glob.glob(f"{glob.escape(home)}/.onepod/pods/*/setups")
    rows = (line.split() for file in files for line in read(file).splitlines())
    return [(float(row[0]), float(row[1])) for row in rows if len(row) == 2]
