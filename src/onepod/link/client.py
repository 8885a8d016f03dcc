"""Makes requests of a pod through its link, and starts the link when it is not running."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from onepod.base import disk, python_command, sockets
from onepod.link import bundle
from onepod.link.failures import NOT_REACHED, Contended, Interrupted, check
from onepod.model.errors import NotFoundError
from onepod.protocol import messages as m, ops, wire
from onepod.protocol.call import Call, Reply

_T = TypeVar("_T")
_RETRY_SECONDS = 0.5
_PATIENCE_SECONDS = 20.0
_REPEATS = 4
found_running: dict[str, bool] = {}  # by the socket of each link that this process has called


class Parked(NamedTuple):
    """A call that is under way, and the replies that were read from it but not used."""

    call: Call[Any, Any, Any]
    unread: deque[Reply[Any, Any]]


class Link:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._path = os.path.join(folder, f"link-{bundle.stamp()}.sock")

    def call(
        self,
        op: ops.Op[m.A, m.R, m.H, m.D],
        args: m.Given[m.A],
        workers: Sequence[int],
        more: bool = False,
        **envelope: m.Unpack[m.Envelope],
    ) -> Call[m.R, m.H, m.D]:
        """One attempt at a request."""
        try:
            sock = sockets.connect(self._path)
            found_running.setdefault(self._path, True)
        except OSError:
            found_running[self._path] = False
            try:
                sock = self._start()
            except FileNotFoundError:
                if os.path.exists(os.path.join(self.folder, "route.json")):
                    raise
                raise NotFoundError(f"{os.path.basename(self.folder)} has been deleted") from None
        return Call(sock, op, args, workers, more, **envelope)

    def gather(
        self, op: ops.Op[m.A, m.R], args: m.Given[m.A], workers: Sequence[int]
    ) -> dict[int, Reply[m.R]]:
        """Each worker's last reply, errors included."""
        return {reply.worker: reply for reply in Stream(self, op, args, workers) if reply.done}

    def ask(
        self, op: ops.Op[m.A, m.R], args: m.Given[m.A], workers: Sequence[int]
    ) -> dict[int, m.R]:
        """Each worker's result. Raises unless all of them succeed."""
        replies = self.gather(op, args, workers)
        check(replies.values())
        return {worker: replies[worker].result for worker in workers}

    def ask_directly(
        self, op: ops.Op[m.A, m.R], args: m.Given[m.A], workers: Sequence[int]
    ) -> dict[int, Reply[m.R]]:
        """As `gather`, over a connection to each. A host that the hub cannot reach may be well."""
        with self.call(op, args, workers, direct=True) as call:
            return {reply.worker: reply for reply in call if reply.done}

    def poll(
        self, op: ops.Op[m.A, m.R], args: m.Given[m.A], workers: Sequence[int], patience: float
    ) -> dict[int, m.R]:
        """The results of the workers that give one, each within `patience` of the last."""
        results = {}
        for _ in range(2):  # a connection may have died unnoticed
            with self.call(op, args, workers) as call:
                workers = []
                while call.pending and (reply := call.receive(patience)):
                    if reply.error == "broken":
                        workers.append(reply.worker)
                    elif not reply.error:
                        results[reply.worker] = reply.result
            if not workers:
                break
        return results

    def stop(self) -> None:
        """Ends the link processes of this pod, of any version. Jobs are not affected."""
        for name in disk.names_in(self.folder):
            if name.startswith("link-") and name.endswith(".sock"):
                try:
                    sock = sockets.connect(os.path.join(self.folder, name))
                except OSError:
                    disk.remove(os.path.join(self.folder, name))
                    continue
                with Call(sock, ops.LINK_STOP, {}, [wire.LINK]) as call:
                    call.receive(timeout=5)

    def _start(self) -> sockets.Socket:
        import subprocess

        os.stat(os.path.join(self.folder, "route.json"))
        with disk.lock(os.path.join(self.folder, "link.lock")):
            with contextlib.suppress(OSError):
                return sockets.connect(self._path)
            log_path = os.path.join(self.folder, "link.log")
            with sockets.listen(self._path) as listener, open(log_path, "wb") as log:
                argv = python_command("onepod.link.process", self.folder, self._path)
                subprocess.run(argv, stdin=listener.fileno(), stdout=log, stderr=log, cwd="/")
                return sockets.connect(self._path)


class Stream(Generic[m.R, m.H]):
    """A request that carries on from where it was when a connection breaks.

    `keep_trying(seconds)` is asked for a worker that has been out of reach for that long.
    `stdin` is a descriptor whose bytes go to every worker.
    """

    def __init__(
        self,
        link: Link,
        op: ops.Op[m.A, m.R, m.H],
        args: m.Given[m.A],
        workers: Sequence[int],
        keep_trying: Callable[[float], bool] | None = None,
        stdin: int | None = None,
    ) -> None:
        self.pending = set(workers)
        self.out_of_reach: dict[int, float] = {}  # since when
        self.seen: dict[int, int] = {}
        self._link = link
        self._request: tuple[ops.Op[Any, m.R, m.H], Any] = (op, args)
        self._id = os.urandom(12).hex()
        self._attempt = 0
        self._call: Call[m.R, m.H, m.Empty] | None = None
        self._keep_trying = keep_trying
        self._stdin = stdin
        self._input_ended = False
        self._resumable = True
        self._has_ended_somewhere = False
        self._cancelled = False
        self._retry_at: float | None = None
        self._unread: deque[Reply[m.R, m.H]] = deque()

    def adopt(self, parked: Parked) -> None:
        """Takes a call that gives the same replies as its own first attempt would."""
        self._call, self._unread = parked

    @property
    def retried(self) -> bool:
        """If so, a worker that is now out of reach may have got the request before."""
        return self._attempt > 0

    def __iter__(self) -> Iterator[Reply[m.R, m.H]]:
        """May be interrupted and iterated again."""
        while self._unread:
            if self._accept(early := self._unread.popleft()):
                yield early
        while self.pending:
            call = self._current_call()
            left = None if self._retry_at is None else max(0.0, self._retry_at - time.monotonic())
            stdin = self._stdin if left is None else None  # it waits until all can have it
            if not call.pending:
                time.sleep(left or 0)
            elif reply := call.receive(left, stdin):
                if self._accept(reply):
                    yield reply
            elif stdin is not None:
                self._pass_input(call, stdin)
        self.close()

    def cancel(self) -> None:
        self._cancelled = True
        self._stdin = None
        if self._call:
            self._call.cancel()

    def close(self) -> None:
        if self._call:
            self._call.close()

    def _current_call(self) -> Call[m.R, m.H, m.Empty]:
        if self._call and (self._retry_at is None or time.monotonic() < self._retry_at):
            return self._call
        if self._call:
            self._call.detach()
            self._attempt += 1
        self._retry_at = None
        seen = {str(worker): n for worker, n in self.seen.items()}
        envelope: m.Envelope = {"id": self._id, "attempt": self._attempt, "seen": seen}
        if self.retried:
            envelope["confirm"] = True
        if self._has_ended_somewhere and self.pending <= self.out_of_reach.keys():
            envelope["direct"] = True  # they may only be cut off from the hub
        op, args = self._request
        self._call = self._link.call(op, args, sorted(self.pending), **envelope)
        if self._input_ended:  # it was empty, or there would be no second attempt
            self._call.send({})
        if self._cancelled:
            self._call.cancel()
        return self._call

    def _accept(self, reply: Reply) -> bool:
        """False for a failure that another attempt may fix, and for the news that one has."""
        worker = reply.worker
        known = self.retried or self._keep_trying is not None
        if self._resumable and (reply.error == "broken" or (known and reply.error in NOT_REACHED)):
            now = time.monotonic()
            seconds = now - self.out_of_reach.setdefault(worker, now)
            if self._keep_trying(seconds) if self._keep_trying else seconds < _PATIENCE_SECONDS:
                self._retry_at = self._retry_at or now + min(_RETRY_SECONDS + seconds / 10, 5)
                return False
        else:
            self.out_of_reach.pop(worker, None)
        if reply.done:
            self.pending.discard(worker)
            self._has_ended_somewhere |= not reply.error
        elif "n" in reply.progress:
            self.seen[worker] = reply.progress["n"]
        return reply.done or "reached" not in reply.progress

    def _pass_input(self, call: Call[m.R, m.H, m.Empty], stdin: int) -> None:
        try:
            data = os.read(stdin, 1 << 16)
        except OSError:
            data = b""
        call.send({}, data)
        if data:
            self._resumable = False  # there is no telling how much of it arrived
        else:
            self._stdin, self._input_ended = None, True


def repeat(exchange: Callable[[m.Envelope], _T], request_id: str = "") -> _T:
    """Runs an exchange that is safe to repeat until it gets through.

    It is given the envelope for its call, by which a host ends an attempt that still lingers.
    """
    request_id = request_id or os.urandom(12).hex()
    for attempt in range(_REPEATS):
        try:
            return exchange({"id": request_id, "attempt": attempt})
        except (Interrupted, Contended):
            # At random, so that two commands that met do not meet again.
            time.sleep(_RETRY_SECONDS * (attempt + 1) * os.urandom(1)[0] / 128)
    return exchange({"id": request_id, "attempt": _REPEATS})
