"""Lets a request go ahead on all workers or on none. The node that reaches them all decides.

A worker that is ready puts a number as "vote" in its first reply, and waits. Once all have voted,
each is sent the "highest" vote and the "time". Any other reply keeps the gate shut for good. The
caller gets the same replies in the same order, so it knows which happened.
"""

from __future__ import annotations

import time
from typing import Callable

from onepod.protocol import messages as m, wire
from onepod.protocol.wire import Frame


class Gate:
    def __init__(self, workers: int, tell_all: Callable[[Frame], None]) -> None:
        self._missing = workers
        self._tell_all = tell_all
        self._highest = 0
        self._held: list[Frame] = []

    def take(self, frames: list[Frame]) -> list[Frame]:
        """The replies to pass on now. Votes wait for each other, and travel as one."""
        self._held += frames
        for frame in frames:
            if self._missing:
                self._count(frame)
        if self._missing:
            return []
        frames, self._held = self._held, []
        return frames

    def _count(self, frame: Frame) -> None:
        vote = wire.decode(frame.head).get("vote") if frame.kind == wire.DATA else None
        if vote is None:
            self._missing = 0
            return
        self._missing -= 1
        self._highest = max(self._highest, vote)
        if not self._missing:
            go: m.Go = {"highest": self._highest, "time": time.time()}
            self._tell_all(Frame(wire.DATA, head=wire.encode(go)))
