"""Asking again until something has happened."""

from __future__ import annotations

import time
from typing import Iterator


def polls(seconds: float = float("inf"), first: float = 0.02, most: float = 5) -> Iterator[float]:
    """Yields the time waited: at once, then after pauses that grow from `first` to `most`.

    The last one comes after `seconds` have passed, so a loop's `else` means that time is up.
    """
    began = time.monotonic()
    yield 0
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(min(first + waited / 5, most))
        yield time.monotonic() - began
