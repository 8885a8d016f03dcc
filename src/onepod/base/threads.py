"""Runs functions in the background."""

from __future__ import annotations

import threading
from queue import SimpleQueue
from typing import Any, Callable

# Starting a thread costs a host as much as a whole small request, so a few stay for the next.
_SPARES_KEPT = 4
_spares: list[SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]]] = []


def spawn(target: Callable[..., object], *args: Any) -> None:
    try:
        inbox = _spares.pop()
    except IndexError:
        inbox = SimpleQueue()
        joinable(_work, inbox)
    inbox.put((target, args))


def joinable(target: Callable[..., object], *args: Any) -> threading.Thread:
    """For a caller that has to know when the function has ended."""
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _work(inbox: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]]]) -> None:
    while True:
        target, args = inbox.get()
        target(*args)
        del target, args
        if len(_spares) >= _SPARES_KEPT:
            return
        _spares.append(inbox)
