"""When a host was last used."""

from __future__ import annotations

import contextlib
import time
from typing import Iterator

from onepod.protocol import ops


class Activity:
    def __init__(self) -> None:
        self.running: list[str] = []
        self.last = time.time()  # a new agent cannot know better
        self.inspected = 0.0  # when a client that means to delete the pod was last at work

    @contextlib.contextmanager
    def during(self, op: str) -> Iterator[None]:
        if op in ops.TABLE and not ops.TABLE[op].is_use:
            yield
            return
        self.running.append(op)
        try:
            yield
        finally:
            self.last = time.time()
            self.running.remove(op)
