"""The caller's end of one request, on a socket of its own. It uses no thread."""

from __future__ import annotations

import select
import time
from collections import deque
from typing import Any, Generic, Iterator, Sequence

from onepod.base.sockets import Socket
from onepod.protocol import messages as m, ops, wire
from onepod.protocol.wire import Frame


class Reply(Generic[m.R, m.H]):
    """One head, under the name that has its type: `done` and `error` say which that is."""

    def __init__(self, worker: int, head: Any, data: bytes, done: bool) -> None:
        self.worker = worker
        self.data = data
        self.done = done  # it is the worker's last reply
        self.error: str = head.get("error", "") if done else ""
        self.message: str = head["message"] if self.error else ""
        self.head: m.H = head  # before the last
        self.progress: m.Progress = head
        self.result: m.R = head  # in the last, unless it is an error
        self.outcome: m.R | m.Error = head


class Call(Generic[m.R, m.H, m.Sent]):
    """Every worker gives exactly one last reply, even if the connection breaks."""

    def __init__(
        self,
        sock: Socket,
        op: ops.Op[m.A, m.R, m.H, m.Sent],
        args: m.Given[m.A],
        workers: Sequence[int],
        more: bool = False,
        **envelope: m.Unpack[m.Envelope],
    ) -> None:
        """With `more`, the request waits for the first `send`: one write wakes each host once."""
        self.pending = set(workers)
        self.bytes_sent = 0
        self._socket = sock
        self._decoder = wire.Decoder()
        self._arrived: deque[Frame] = deque()
        self._credit = wire.WINDOW
        self._consumed = 0
        self._broken = False
        head: m.Open = {
            "op": op,
            "args": args,
            "workers": list(workers),
            "window": wire.WINDOW,
            "protocol": wire.PROTOCOL,
            **envelope,
        }
        self._unsent = wire.pack(1, Frame(wire.OPEN, head=wire.encode(head)))
        if not more:
            self._flush()

    def __enter__(self) -> Call[m.R, m.H, m.Sent]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Reply[m.R, m.H]]:
        while self.pending:
            if reply := self.receive():
                yield reply

    def close(self) -> None:
        """Hangs up, which cancels whatever is still running."""
        self._socket.close()

    def cancel(self) -> None:
        """Asks the workers to stop. They still give their last replies."""
        self._write(Frame(wire.CANCEL))

    def detach(self) -> None:
        """Hangs up without cancelling, so that a later call can resume the request."""
        self._write(Frame(wire.DROP))
        self.close()

    def send(self, head: m.Sent, data: bytes = b"", worker: int = wire.EVERYONE) -> None:
        while self._credit <= 0 and not self.settled():
            self._read()
        frame = Frame(wire.DATA, worker, wire.encode(head), data)
        self._credit -= frame.cost
        self._write(frame)

    def receive(
        self, timeout: float | None = None, wake: int | None = None
    ) -> Reply[m.R, m.H] | None:
        """The next reply. None at the timeout, or when `wake` can be read and sent on."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._arrived:
            if self._broken:
                self._arrived.extend(
                    wire.failure(worker, "broken", "the link closed") for worker in self.pending
                )
                break
            if deadline is not None or wake is not None:
                watched = [self._socket.fileno()]
                if wake is not None and self._credit > 0:
                    watched.append(wake)
                left = None if deadline is None else max(0.0, deadline - time.monotonic())
                ready = select.select(watched, [], [], left)[0]
                if not ready or wake in ready:
                    return None
            self._read()
        if not self._arrived:
            return None
        frame = self._arrived.popleft()
        self._consumed += frame.cost
        if self._consumed >= wire.WINDOW // 4:
            self._write(Frame(wire.CREDIT, self._consumed))
            self._consumed = 0
        if frame.kind == wire.DONE:
            self.pending.discard(frame.worker)
        return Reply(frame.worker, wire.decode(frame.head), frame.data, frame.kind == wire.DONE)

    def settled(self) -> bool:
        """Whether nobody is left to read what is sent."""
        done = {frame.worker for frame in self._arrived if frame.kind == wire.DONE}
        return self._broken or self.pending <= done

    def _read(self) -> None:
        try:
            chunk = self._socket.recv(1 << 17)
        except OSError:
            chunk = b""
        self._broken = not chunk
        for _, frame in self._decoder.feed(chunk):
            if frame.kind == wire.CREDIT:
                self._credit += frame.worker
            else:
                self._arrived.append(frame)

    def _write(self, frame: Frame) -> None:
        self._unsent += wire.pack(1, frame)
        self._flush()

    def _flush(self) -> None:
        packed, self._unsent = self._unsent, b""
        self.bytes_sent += len(packed)
        try:
            self._socket.sendall(packed)
        except OSError:
            return  # reading finds out, after the replies that did arrive
