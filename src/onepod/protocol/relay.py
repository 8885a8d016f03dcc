"""Passes one request on to several hosts, and their replies back."""

from __future__ import annotations

import threading
from queue import SimpleQueue

from onepod.base.threads import joinable, spawn
from onepod.protocol import messages as m, wire
from onepod.protocol.channel import Arrival, Channel, Connection
from onepod.protocol.gate import Gate
from onepod.protocol.peers import Peers
from onepod.protocol.request import Failure
from onepod.protocol.wire import Frame

_NEVER_BLOCKS = 16 << 10  # bytes that fit any pipe, even to a host that hangs


class Relay:
    def __init__(self, peers: Peers, caller: Channel, head: m.Open, direct: bool) -> None:
        self._peers = peers
        self._caller = caller
        self._head = head.copy()
        self._head.pop("direct", None)
        self._direct = direct
        self._replies: SimpleQueue[Arrival] = SimpleQueue()
        self._pending: dict[Channel, set[int]] = {}
        self._opening = threading.Lock()
        self._failed: dict[int, Failure] = {}
        self._first: list[Frame] = []
        self._gate: Gate | None = None
        # The first node that fans out keeps the gate. If a worker is lost before that, none does.
        fans_out = direct or peers.worker != wire.LINK
        if fans_out and self._head.pop("gate", None) == len(head["workers"]):
            self._gate = Gate(len(head["workers"]), lambda go: caller.inbox.put((caller, go)))

    def run(self) -> None:
        targets = self._head["workers"]
        early = self._take_early()
        dialling = self._dispatch(targets)
        self._caller.watch(self._pass_on_ending)
        spawn(self._pass_down, dialling, early)
        self._pass_up(len(targets))
        self._caller.end()

    def _take_early(self) -> list[Frame | None]:
        """Data that came with the request. A little goes on with it, to wake each host once."""
        if self._caller.inbox.empty():
            return []
        frame = self._caller.inbox.get()[1]
        if frame is None or frame.cost > _NEVER_BLOCKS:
            return [frame]
        self._first.append(frame)
        self._caller.consumed(frame)
        return []

    def _dispatch(self, targets: list[int]) -> list[threading.Thread]:
        """Opens the request on every next hop. A host that is slow to answer holds up no other."""
        hops = self._peers.split(targets, self._direct, self._failed.keys())
        # All hops together may have about two full windows on their way here.
        window = max(wire.PIECE, min(wire.WINDOW, 2 * wire.WINDOW // max(1, len(hops))))
        dialling = []
        for hop, workers in hops.items():
            if hop is None:
                cause = next(iter(self._failed.values()))
                self._give_up(workers, Failure("unreachable", str(cause)))
            elif connection := self._peers.live(hop):
                self._open(connection, workers, window)
            else:
                dialling.append(joinable(self._dial, hop, workers, window))
        return dialling

    def _dial(self, hop: int, workers: list[int], window: int) -> None:
        try:
            self._open(self._peers.connect(hop), workers, window)
        except Failure as failure:
            self._failed[hop] = failure
            self._give_up([hop] if hop in workers else [], failure)
            others = [worker for worker in workers if worker != hop]
            for thread in self._dispatch(others):
                thread.join()

    def _open(self, connection: Connection, workers: list[int], window: int) -> None:
        head: m.Open = {**self._head, "workers": workers, "window": window}
        if seen := head.get("seen"):
            head["seen"] = {str(w): seen[str(w)] for w in workers if str(w) in seen}
        first = [frame for frame in self._first if frame.worker in (wire.EVERYONE, *workers)]
        with self._opening:
            if not (self._caller.cancelled or self._caller.ended):
                self._pending[connection.open(head, self._replies, first)] = set(workers)
                return
        self._give_up(workers, Failure("cancelled", "the request was cancelled"))

    def _give_up(self, workers: list[int], failure: Failure) -> None:
        for worker in workers:
            self._replies.put((self._caller, wire.failure(worker, failure.kind, str(failure))))

    def _pass_on_ending(self) -> None:
        with self._opening:
            channels = list(self._pending)
        for channel in channels:
            if self._caller.cancelled:
                channel.signal(wire.CANCEL)
            if self._caller.ended:
                channel.signal(wire.DROP)
                channel.end()

    def _pass_down(self, dialling: list[threading.Thread], early: list[Frame | None]) -> None:
        for thread in dialling:
            thread.join()
        while frame := early.pop() if early else self._caller.inbox.get()[1]:
            for channel, workers in list(self._pending.items()):
                if frame.worker == wire.EVERYONE or frame.worker in workers:
                    channel.send([frame])
            self._caller.consumed(frame)

    def _pass_up(self, expected: int) -> None:
        while expected:
            arrivals = [self._replies.get()]
            size = 0
            while not self._replies.empty() and size < wire.PIECE:
                arrivals.append(self._replies.get())
                size += len(last.data) if (last := arrivals[-1][1]) else 0
            with self._opening:
                frames = [frame for arrival in arrivals for frame in self._account(*arrival)]
            expected -= sum(frame.kind == wire.DONE for frame in frames)
            if frames := self._gate.take(frames) if self._gate else frames:
                self._caller.send(frames)
            for channel, frame in arrivals:
                if frame and channel is not self._caller and not channel.ended:
                    channel.consumed(frame)

    def _account(self, channel: Channel, frame: Frame | None) -> list[Frame]:
        """What to tell the caller about one arrival."""
        if frame is None:
            workers = self._pending.pop(channel, set())
            return [wire.failure(worker, "broken", "the connection broke") for worker in workers]
        if frame.kind == wire.DONE and channel in self._pending:
            self._pending[channel].discard(frame.worker)
            if not self._pending[channel]:
                del self._pending[channel]
                channel.end()
        return [frame]
