"""Keeps the first three hosts' queue logs alike, and makes a leader's decisions stand.

Cut off from each other, two may lead, so a decision needs two queue logs of three. In a pod of two
it needs worker 0's, unless that host is known to be off.
"""

from __future__ import annotations

import json
import time
from typing import Callable

from onepod.agent.election import Election
from onepod.agent.host import Host
from onepod.agent.queue.log import QueueLog, log_of
from onepod.protocol import messages as m, ops
from onepod.protocol.gang_monitor import SILENT_SECONDS
from onepod.protocol.request import Failure

_CATCH_UP_SECONDS = 3.0
_ABSENT_SECONDS = 10.0  # before the others go on without a queue log


def catch_up(host: Host) -> bool:
    """Whether jobs wait or run. A client may have heard of an end that this log still lacks."""
    log = log_of(host.folder).refresh()
    if log.open and (workers := others(host)):
        with host.call(ops.QUEUE_ENDS, {"ids": list(log.open)}, workers) as call:
            while log.open and call.pending and (reply := call.receive(_CATCH_UP_SECONDS)):
                if not reply.error:
                    log.add(reply.result["events"])
    return bool(log.open)


def others(host: Host) -> list[int]:
    return [
        worker for worker in range(min(ops.QUEUE_HOSTS, host.peers.count)) if worker != host.worker
    ]


class Replicas:
    def __init__(
        self, host: Host, log: QueueLog, all_secrets: m.SecretsByBatch, election: Election
    ) -> None:
        self._host, self._log, self._secrets, self._election = host, log, all_secrets, election
        self._offsets = dict.fromkeys(others(host), 0)  # how much of each log has been copied
        self._off: set[int] = set()  # their hosts refuse connections
        self._silent: set[int] = set()
        for worker in self._offsets:
            election.expect(worker, _ABSENT_SECONDS)

    def may_decide(self) -> bool:
        if self._host.peers.count >= ops.QUEUE_HOSTS:
            return len(self._off | self._silent) < 2
        return self._host.worker == 0 or not self._silent

    def agree(self, events: list[m.Event]) -> list[m.Event]:
        """Adds events that two schedulers must not give differently. Returns those that now stand.

        Both begin with the highest host that answers, and go on with what that one kept.
        """
        present = {self._host.worker, *self._offsets} - self._off - self._silent
        held, needed = [], 2 if self._host.peers.count >= ops.QUEUE_HOSTS else 1
        for worker in sorted(present, reverse=True) if self.may_decide() else ():
            if worker == self._host.worker:
                held.append(events := self._log.add(events))
                continue
            with self._host.call(ops.QUEUE_WRITE, {"events": events}, [worker]) as call:
                reply = call.receive(SILENT_SECONDS)
            if reply and reply.error == "full":  # it can take no other decision either
                needed -= 1
            elif not reply or reply.error:
                return []
            else:
                held.append(events := reply.result["events"])
        report = ([event for event in each if each.count(event) >= needed] for each in zip(*held))
        return [found[-1] for found in report if found]

    def follow(self, worker: int, changed: Callable[[], None]) -> None:
        while True:
            self.copy_from(worker, changed)
            if is_absent := worker in self._off | self._silent:
                changed()
            time.sleep(2 if is_absent else 0.1)

    def copy_from(self, worker: int, changed: Callable[[], None]) -> None:
        """Until the request ends."""
        pending = b""
        with self._host.call(ops.QUEUE_READ, {"offset": self._offsets[worker]}, [worker]) as call:
            for reply in call:
                if reply.error == "refused":  # one that was silent stays so: it may have gone on
                    self._off.add(worker)
                    return self._election.give_up(worker)
                if reply.done:
                    break
                self._election.expect(worker, _ABSENT_SECONDS)
                self._off.discard(worker)
                self._silent.discard(worker)
                self._secrets.update(reply.head["secrets"])
                whole, end, pending = (pending + reply.data).rpartition(b"\n")
                try:
                    self._log.add(map(json.loads, whole.splitlines()))
                except (Failure, OSError):
                    break
                self._offsets[worker] += len(whole + end)
                changed()
        if self._election.is_overdue(worker):
            self._silent.add(worker)
