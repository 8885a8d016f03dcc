"""The queue as a set of events, one line of JSON each, in queue/book. Format 1.

The first three hosts each have a queue log, and copy from each other. An event never changes, and
of two that claim the same thing a queue log keeps the first. Any process may read or add to it.
"""

from __future__ import annotations

import json
import os
import threading
from functools import lru_cache
from typing import Iterable

from onepod.base import disk
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure
from onepod.protocol.retry import Counts, Policy, next_attempt, outcome_of


class Entry:
    """One job, as of its latest attempt."""

    def __init__(self, batch: m.Submitted, item: m.Item) -> None:
        self.batch, self.item, self.id = batch, item, item["id"]
        self.attempt, self.failures = item.get("attempt", 1), item.get("failures", 0)
        self.hangs = 0  # that cost no retry
        self.end: m.Closed | None = None

    def after(self, verdict: m.Verdict) -> Counts | None:
        """Of the attempt that follows one which ended so, if any does."""
        policy = Policy(self.batch["retries"], self.batch["recover"])
        counts = Counts(self.attempt, self.failures, self.hangs)
        return next_attempt(policy, counts, outcome_of(verdict))


@lru_cache(maxsize=None)
def log_of(folder: str) -> QueueLog:
    """`folder` is the host's."""
    return QueueLog(f"{folder}/queue")


class QueueLog:
    def __init__(self, folder: str) -> None:
        self.folder, self.path = folder, f"{folder}/book"
        self.lock = threading.RLock()
        self.entries: dict[int, Entry] = {}
        self.open: dict[int, Entry] = {}  # those that have not ended, in order
        self.placed: set[int] = set()  # of those: the ones that have their chips,
        self.stopped: set[int] = set()  # that are to be cancelled,
        self.dependent: set[int] = set()  # and that follow another job
        self.changes: list[int] = []  # an id for each change, in order
        self.batches: dict[str, m.Submitted] = {}
        self._places: dict[tuple[int, int], m.Placed] = {}
        self._begun: dict[tuple[int, int], m.Begun] = {}
        self._ends: dict[tuple[int, int], m.Closed] = {}
        self._stops: set[int] = set()
        self._events: dict[object, m.Event] = {}
        self._size = self._highest = 0

    def place(self, job: int, attempt: int) -> m.Placed | None:
        return self._places.get((job, attempt))

    def begun(self, job: int, attempt: int) -> m.Begun | None:
        return self._begun.get((job, attempt))

    def ends_of(self, jobs: set[int]) -> list[m.Event]:
        with self.lock:
            return [end for (job, _), end in self._ends.items() if job in jobs]

    def refresh(self) -> QueueLog:
        with self.lock:
            for line in self.lines(self._size):
                self._take(json.loads(line))
                self._size += len(line)
        return self

    def lines(self, offset: int) -> list[bytes]:
        """The whole ones from there on."""
        try:
            if os.stat(self.path).st_size <= offset:
                return []
            with open(self.path, "rb") as file:
                file.seek(offset)
                return [line for line in file if line.endswith(b"\n")]
        except FileNotFoundError:
            return []

    def add(self, events: Iterable[m.Event]) -> list[m.Event]:
        """Returns what the queue log then holds for each."""
        events = list(events)
        os.makedirs(self.folder, exist_ok=True)
        with self.lock, disk.lock(self.path) as file:
            self.refresh()
            new = {
                _key(event): event for event in reversed(events) if _key(event) not in self._events
            }
            if new:
                file.truncate(self._size)  # half a line, from a full disk or a crash
                file.seek(self._size)
                text = "".join(json.dumps(event) + "\n" for event in reversed(list(new.values())))
                if file.write(text.encode()) < len(text):
                    raise Failure("full", "there is no room for the queue")
                before = (self._highest, bool(self.open))
                self.refresh()
                if (self._highest, bool(self.open)) != before:
                    summary = {"highest": self._highest, "is_open": bool(self.open)}
                    disk.write_json(f"{self.folder}/summary.json", summary)
            return [self._events[_key(event)] for event in events]

    def _take(self, event: m.Event) -> None:
        self._events[_key(event)] = event
        if event["kind"] == "batch":
            if event["format"] > ops.QUEUE_FORMAT:
                raise Failure("failed", "a newer onepod has queued jobs here; upgrade to see them")
            self.batches[event["token"]] = event
            ids = [item["id"] for item in event["items"]]
            for item in event["items"]:
                if item["id"] not in self.entries:
                    self.entries[item["id"]] = self.open[item["id"]] = Entry(event, item)
            if min(ids) < self._highest:
                self.open = dict(sorted(self.open.items()))
            self._highest = max(self._highest, *ids)
        elif event["kind"] == "stop":
            self._stops.update(ids := event["ids"])
        else:
            ids, key = [event["id"]], (event["id"], event["attempt"])
            if event["kind"] == "place":
                self._places[key] = event
            elif event["kind"] == "begun":
                self._begun[key] = event
            else:
                self._ends[key] = event
        for job in ids:
            if job in self.open:
                self._advance(self.open[job])
            self.changes.append(job)

    def _advance(self, entry: Entry) -> None:
        job = entry.id
        while not entry.end and (end := self._ends.get((job, entry.attempt))):
            if end["again"]:
                if counts := entry.after(end["verdict"]):
                    entry.failures, entry.hangs = counts.failures, counts.hangs
                entry.attempt += 1
            else:
                entry.end = end
                del self.open[job]
        for group, belongs in (
            (self.placed, (job, entry.attempt) in self._places),
            (self.stopped, job in self._stops),
            (self.dependent, entry.batch["after"]),
        ):
            (group.add if belongs and not entry.end else group.discard)(job)


def _key(event: m.Event) -> object:
    if event["kind"] == "batch" or event["kind"] == "stop":
        return event["token"]
    return event["kind"], event["id"], event["attempt"]
