"""Keeps the latest sample of every host. Each sends its own, so none can hold another up."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from onepod.hosts.session import Session
from onepod.model.errors import OnepodError
from onepod.monitor.collect import SILENT, behind_a_silent_relay
from onepod.monitor.snapshot import Snapshot, compare, read_host
from onepod.protocol import messages as m, ops
from onepod.protocol.call import Reply

_GRACE_SECONDS = 4.0
_RETRY_SECONDS = 3.0
_TICK_SECONDS = 0.2


class Feed:
    def __init__(self, session: Session, first: Snapshot, interval: float) -> None:
        self._session = session
        self._first = first
        self._interval = interval
        self._hosts = list(first.hosts)
        self._heard = [time.monotonic()] * len(first.hosts)
        self._asked: set[int] = set()  # those with a request open
        self._bypassed: set[int] = set()  # the same, not through a relay
        self._stopped = threading.Event()

    def __enter__(self) -> Feed:
        threading.Thread(target=self._keep_asking, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def snapshot(self) -> Snapshot:
        """Never waits. Old figures are not shown as if they were new."""
        silent = set(self._silent())
        hosts = [
            read_host(host.worker, SILENT) if host.up and host.worker in silent else host
            for host in self._hosts
        ]
        return self._first._replace(hosts=compare(hosts))

    def _silent(self) -> list[int]:
        oldest = time.monotonic() - self._interval - _GRACE_SECONDS
        return [worker for worker, when in enumerate(self._heard) if when < oldest]

    def _keep_asking(self) -> None:
        everyone = range(len(self._hosts))
        while not self._stopped.is_set():
            self._ask(everyone, self._asked)
            behind = behind_a_silent_relay(self._silent(), len(everyone))
            self._ask(behind, self._bypassed, direct=True)
            self._stopped.wait(_RETRY_SECONDS)

    def _ask(
        self, workers: Sequence[int], asked: set[int], **envelope: m.Unpack[m.Envelope]
    ) -> None:
        if new := [worker for worker in workers if worker not in asked]:
            asked.update(new)
            threading.Thread(target=self._listen, args=(new, asked, envelope), daemon=True).start()

    def _listen(self, workers: list[int], asked: set[int], envelope: m.Envelope) -> None:
        link, pending = self._session.link, set(workers)
        args: m.Every = {"every": self._interval}
        with (
            suppress(OSError, OnepodError),
            link.call(ops.CHIPS, args, workers, **envelope) as call,
        ):
            while pending and not self._stopped.is_set():
                if reply := call.receive(_TICK_SECONDS):
                    self._take(reply)
                    if reply.done:
                        pending.discard(reply.worker)
                        asked.discard(reply.worker)
        asked -= pending

    def _take(self, reply: Reply[m.Sample, m.Sample]) -> None:
        if reply.error or not reply.done:
            self._hosts[reply.worker] = read_host(
                reply.worker, reply.outcome if reply.done else reply.head
            )
            self._heard[reply.worker] = time.monotonic()
