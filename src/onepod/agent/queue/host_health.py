"""Which hosts can take a job now. One request stays open to each, so a loss is known at once."""

from __future__ import annotations

import time
from typing import Callable, Sequence

from onepod.agent.host import Host
from onepod.base.threads import spawn
from onepod.protocol import ops


class HostHealth:
    def __init__(self, host: Host, changed: Callable[[], None]) -> None:
        self._host, self._changed = host, changed
        self.hosts: dict[int, int | str] = {}  # its chips, or what is wrong with it
        self.silent: set[int] = set()
        spawn(self._hold, range(host.peers.count))

    def _hold(self, workers: Sequence[int], pause: float = 0) -> None:
        time.sleep(pause)
        with self._host.call(ops.QUEUE_HOLD, {}, workers) as call:
            for reply in call:
                (self.silent.add if reply.done else self.silent.discard)(reply.worker)
                if reply.done:
                    self.hosts[reply.worker] = "it does not answer"
                    spawn(self._hold, [reply.worker], 0.1 if reply.error == "broken" else 2)
                else:
                    self.hosts[reply.worker] = reply.head["trouble"] or reply.head["chips"]
                self._changed()
