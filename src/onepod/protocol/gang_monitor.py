"""Keeps a job one gang: when it fails on one host, stops it on the others.

Any node can do this, and two at once do no harm. A host that is silent may have finished its part,
so it counts as lost only if the job has ended badly on another. Until then there is no verdict.
"""

from __future__ import annotations

import time
from queue import Empty, SimpleQueue
from typing import Callable, Sequence

from onepod.base.threads import spawn
from onepod.protocol import messages as m, ops, verdict
from onepod.protocol.call import Call, Reply
from onepod.protocol.node import Node

_PEER_SECONDS = 2.0  # for the host whose failure has ended another to report its own
# A host that is merely silent may be swapping or behind a passing fault, and stopping a long run
# by mistake costs more than noticing late. One that refuses the connection is gone.
SILENT_SECONDS = 60.0
_RETRY_SECONDS = 0.25


class GangMonitor:
    def __init__(
        self,
        node: Node,
        key: str,
        patience: float = SILENT_SECONDS,
        workers: Sequence[int] | None = None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> None:
        self._node = node
        self._key = key
        self._patience = patience
        self._is_cancelled = is_cancelled
        self._workers = workers or range(node.peers.count)
        self._exits: dict[int, m.Exit] = {}
        self._silent_since: dict[int, float] = {}
        self._replies: SimpleQueue[Reply[m.Empty, m.Watching]] = SimpleQueue()
        self._calls: list[Call] = []
        self._stop: m.StopJob | None = None
        self._has_watchdog = False

    def run(self, on_verdict: Callable[[m.Verdict], object] = bool) -> None:
        self._watch(self._workers)
        retry: list[int] = []
        while len(self._exits) < len(self._workers):
            try:
                reply = self._replies.get(timeout=_RETRY_SECONDS if retry else None)
            except Empty:
                self._watch(retry)
                retry = []
                continue
            if reply.worker not in self._exits and not self._take(reply):
                retry.append(reply.worker)
        judged = verdict.judge(self._exits)
        if judged["worker"] is not None:  # as the job counts its hosts
            judged["worker"] = self._workers.index(judged["worker"])
        on_verdict(judged)
        self._node.tell(ops.JOB_SETTLE, {"key": self._key, "verdict": judged}, self._workers)
        for call in self._calls:
            call.cancel()

    def _take(self, reply: Reply[m.Empty, m.Watching]) -> bool:
        """False if the host has to be asked again."""
        worker = reply.worker
        if "hang_timeout" in reply.head and not self._has_watchdog:
            from onepod.protocol.watchdog import watch

            self._has_watchdog = True
            spawn(watch, self._node, self._key, self._workers, reply.head["hang_timeout"])
        if reply.done:
            if reply.error not in ("refused", "missing") and not self._gives_up(worker):
                return False
            self._ended(worker, verdict.lost(worker))
        elif "exit" in reply.head:
            self._ended(worker, reply.head["exit"])
        elif self._silent_since.pop(worker, None) and self._stop:  # it missed the order
            spawn(self._node.tell, ops.JOB_STOP, self._stop, [worker])
        return True

    def _gives_up(self, silent: int) -> bool:
        since = self._silent_since.setdefault(silent, time.monotonic())
        if time.monotonic() - since < self._patience:
            return False
        if set(self._workers) - {*self._exits, *self._silent_since}:  # they would wait for ever
            spawn(self._stop_others, {"state": "lost", "worker": silent, "is_broken": True}, 0)
        has_failed = any(end["code"] or "stop" in end for end in self._exits.values())
        return has_failed or self._is_cancelled()

    def _ended(self, worker: int, end: m.Exit) -> None:
        self._exits[worker] = end
        if end["code"] or "stop" in end:
            stop: m.Stop = end.get("stop") or {"state": "failed", "worker": worker}
            stop = {**stop, "is_broken": True}  # a host that is stopping already takes no notice
            spawn(self._stop_others, stop, _PEER_SECONDS if end.get("after_peer") else 0)

    def _stop_others(self, stop: m.Stop, delay: float) -> None:
        time.sleep(delay)
        if self._stop is None:
            self._stop = {"key": self._key, "stop": stop}
            running = [other for other in self._workers if other not in self._exits]
            self._node.tell(ops.JOB_STOP, self._stop, running)

    def _watch(self, workers: Sequence[int]) -> None:
        call = self._node.call(ops.JOB_WATCH, {"key": self._key}, workers)
        self._calls = [*(old for old in self._calls if old.pending), call]
        spawn(self._listen, call)

    def _listen(self, call: Call[m.Empty, m.Watching]) -> None:
        with call:
            for reply in call:
                self._replies.put(reply)
