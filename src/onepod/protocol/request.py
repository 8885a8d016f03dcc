"""A request as an operation on a host sees it."""

from __future__ import annotations

import threading
import time
from collections import deque
from typing import Any, Callable, Generic

from onepod.protocol import messages as m, wire
from onepod.protocol.channel import Channel
from onepod.protocol.wire import Frame

# More than the windows on the longest path can hold, so nothing in flight is forgotten.
REPLAY_BYTES = 12 << 20
DETACHED_SECONDS = 600


class Failure(Exception):
    """An operation's refusal, in words for the user."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Request(Generic[m.A, m.Sent, m.D]):
    """A request that is safe to repeat. It stops when its caller goes away."""

    def __init__(self, worker: int, head: m.Open, channel: Channel) -> None:
        self.worker = worker
        self.id = head.get("id", "")
        self.attempt = head.get("attempt", 0)
        self.args: m.A = head["args"]
        self.seen = seen_by_caller(head, worker)
        self.cancelled = threading.Event()
        self.channel = channel
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self._watch(channel)

    def send(self, head: m.Sent, data: bytes = b"") -> None:
        self.channel.send([Frame(wire.DATA, self.worker, wire.encode(head), data)])

    def receive(self) -> tuple[m.D, bytes]:
        """What the caller sends next."""
        return self._receive(self.channel)

    def finish(self, last: Frame) -> None:
        with self._lock:
            self._callbacks = []
        self.channel.send([last])
        self.channel.end()

    def on_cancel(self, callback: Callable[[], None]) -> None:
        """The callback must not wait: it runs on a connection's reader thread."""
        with self._lock:
            if not self.cancelled.is_set():
                self._callbacks.append(callback)
                return
        callback()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled.set()
            callbacks, self._callbacks = self._callbacks, []
        self.channel.inbox.put((self.channel, None))
        for callback in callbacks:
            callback()

    def _receive(self, channel: Channel) -> tuple[m.D, bytes]:
        frame = channel.inbox.get()[1]
        if frame is None or self.cancelled.is_set():
            raise Failure("cancelled", "the request was cancelled")
        channel.consumed(frame)
        return wire.decode(frame.head), frame.data

    def _watch(self, channel: Channel) -> None:
        channel.watch(self.cancel)


class OnceRequest(Request[Any, Any, Any]):
    """A request that must not run twice. It outlives a broken link and replays what was missed.

    Each reply's head carries its number as "n". With the argument "keep", the operation runs on
    when nobody listens; otherwise it waits at its next reply, and in the end is cancelled.
    """

    def __init__(self, worker: int, head: m.Open, channel: Channel) -> None:
        self.finished_at = 0.0
        self.kept_bytes = 0
        self._kept: deque[tuple[int, Frame]] = deque()
        self._count = 0
        self._input_began = False
        self._last: Frame | None = None
        self._attached = threading.Condition()
        super().__init__(worker, head, channel)

    def send(self, head: m.Empty, data: bytes = b"") -> None:
        with self._attached:
            self._count += 1
            frame = Frame(wire.DATA, self.worker, wire.encode({**head, "n": self._count}), data)
            self._kept.append((self._count, frame))
            self.kept_bytes += frame.cost
            while self.kept_bytes > REPLAY_BYTES:
                self.kept_bytes -= self._kept.popleft()[1].cost
            if self.channel.send([frame]) or self.args.get("keep") or self.cancelled.is_set():
                return
            if not self._attached.wait(DETACHED_SECONDS):
                self.cancel()

    def receive(self) -> tuple[Any, bytes]:
        """Input is not replayed, so it outlives a broken link only if none has come yet."""
        while True:
            channel = self.channel
            try:
                received = self._receive(channel)
            except Failure:
                if self._input_began or self.cancelled.is_set() or not self._resumed(channel):
                    raise
            else:
                self._input_began = True
                return received

    def finish(self, last: Frame) -> None:
        with self._attached:
            self._last = last
            self.finished_at = time.monotonic()
            super().finish(last)
            self._attached.notify_all()

    def resume(self, head: m.Open, channel: Channel) -> None:
        self.attempt = head["attempt"]
        self.channel.end()  # frees a sender that waits on the dead channel's window
        with self._attached:
            self.channel = channel
            self._watch(channel)
            seen = seen_by_caller(head, self.worker)
            for number, frame in list(self._kept):
                if number > seen:
                    channel.send([frame])
            if self._last:
                super().finish(self._last)
            self._attached.notify_all()

    def forget_output(self) -> None:
        self._kept.clear()
        self.kept_bytes = 0

    def _resumed(self, ended: Channel) -> bool:
        with self._attached:
            self._attached.wait_for(
                lambda: self._last or self.channel is not ended, DETACHED_SECONDS
            )
            return self._last is None and self.channel is not ended

    def _watch(self, channel: Channel) -> None:
        channel.watch(lambda: self.cancel() if channel.cancelled else None)


def seen_by_caller(head: m.Open, worker: int) -> int:
    """The "n" of the last reply that the caller got in earlier attempts."""
    return head.get("seen", {}).get(str(worker), 0)
