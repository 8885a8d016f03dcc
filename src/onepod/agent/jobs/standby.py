"""Makes sure that some host guards a running job, with or without the user's machine.

Worker 0 starts at once. Any other host steps in when nobody has been watching it for a while, the
lower workers first.
"""

from __future__ import annotations

import contextlib
import time
from typing import Iterator

from onepod.agent.channel import spawn
from onepod.agent.host import Host
from onepod.agent.jobs import records
from onepod.agent.jobs.guard import Guard

_CHECK_SECONDS = 1.0
_watched: list[str] = []  # a job's folder, once for each guard that watches it


def adopt_jobs(host: Host) -> None:
    """Picks up after an earlier agent."""
    for key in records.keys(host)[-1:]:
        stand_by(host, records.Record(host, key))


def stand_by(host: Host, record: records.Record) -> None:
    if host.route.get("mesh"):  # else only the user's machine reaches every host
        spawn(_wait_for_turn, host, record)


@contextlib.contextmanager
def watched(record: records.Record) -> Iterator[None]:
    _watched.append(record.folder)
    try:
        yield
    finally:
        _watched.remove(record.folder)


def _wait_for_turn(host: Host, record: records.Record) -> None:
    patience = 2 + host.worker if host.worker else 0
    alone = 0.0
    while record.read("verdict") is None:
        if alone >= patience:
            Guard(host, record.key).run()
            return
        time.sleep(_CHECK_SECONDS)
        alone = 0 if record.folder in _watched else alone + _CHECK_SECONDS
