"""Which host leads: for a job's gang monitor, for the queue, and for the pod's deletion of itself.

A host leads while every lower worker is overdue. Hosts that are cut off from each other may both
lead, so what a leader does must be harmless twice, or needs a majority as well.
"""

from __future__ import annotations

import time
from typing import Callable

Clock = Callable[[], float]


class Election:
    def __init__(self, worker: int, clock: Clock = time.monotonic) -> None:
        self._worker, self._clock = worker, clock
        self._began = clock()
        self._due: dict[int, float] = {}

    def expect(self, worker: int, seconds: float) -> None:
        """It is at work, and will be heard from again within that time."""
        self._due[worker] = self._clock() + seconds

    def give_up(self, worker: int) -> None:
        """It is known to be off, so nobody waits for it."""
        self._due[worker] = float("-inf")

    def is_overdue(self, worker: int, seconds: float = 0) -> bool:
        return self._clock() >= self._due.get(worker, self._began) + seconds

    def is_leader(self) -> bool:
        """A higher worker waits longer, so that it hears from the new leader first."""
        return all(self.is_overdue(lower, 2 + self._worker) for lower in range(self._worker))
