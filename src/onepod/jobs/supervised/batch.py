"""Supervised jobs that use the queue, read from the journal that they share."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from onepod.jobs.base import Batch
from onepod.jobs.supervised import entries
from onepod.jobs.supervised.job import SupervisedJob
from onepod.model.jobs import JobStatus
from onepod.model.pods import Host
from onepod.model.progress import Progress
from onepod.model.realm import Realm
from onepod.protocol import messages as m
from onepod.store.journal import Journal

_POLL_SECONDS = 0.2


def handle_of(realm: Realm, log: Journal, progress: Progress) -> SupervisedJob | SupervisedBatch:
    return (SupervisedBatch if log.order.job.is_queued else SupervisedJob)(realm, log, progress)


class SupervisedBatch(Batch):
    def __init__(self, realm: Realm, journal: Journal, progress: Progress) -> None:
        self.journal, self.whole = journal, SupervisedJob(realm, journal, progress)
        super().__init__([Member(self, realm, progress, job) for job in journal.order.ids])

    def statuses(self, ids: Collection[int] = ()) -> list[JobStatus]:
        """Of those jobs, or all."""
        whole, journal = self.whole.status(), self.journal
        stops = journal.stops() if journal.state.phase != "follow" else ()
        # Whoever waits for the last job also waits for what the supervisor does with the pod.
        is_waited_for = len(self.jobs) == 1 or journal.state.result is not None
        found = []
        for job in ids or journal.order.ids:
            status = entries.status_of(journal.order, journal.state, job)
            if not status.ended and job in stops:
                status = status._replace(state="cancelled", exit_code=130, ended=time.time())
            elif not status.ended or is_waited_for:
                status = status._replace(
                    supervisor=whole.supervisor, reason=whole.reason or status.reason
                )
            found.append(status)
        return found

    def changes(self) -> Iterator[list[JobStatus]]:
        last: dict[int, JobStatus] = {}
        show = self.whole.log_reader(lambda *_: None, "all")  # for the supervisor's notes
        while True:
            now = self.statuses()
            show()
            yield [status for status in now if status != last.get(status.id)]
            last = {status.id: status for status in now}
            if self.journal.state.phase == "done":
                return
            if any(status.supervisor == "stopped" for status in now):
                self.whole.location.resume()
            time.sleep(_POLL_SECONDS)

    def cancel(self) -> None:
        self.whole.cancel()

    def stop(self, job: int) -> None:
        if len([status for status in self.statuses() if not status.ended]) > 1:
            self.whole.location.ask_to_stop([job])
        else:
            self.whole.location.ask_to_cancel()


class Member(SupervisedJob):
    def __init__(self, batch: SupervisedBatch, realm: Realm, progress: Progress, id: int) -> None:
        super().__init__(realm, batch.journal, progress, batch.whole.location)
        order, self._batch, self.id = batch.journal.order, batch, id
        if order.job.points:
            self.name = order.job.points[id - order.id].name
        if order.job.chips:
            self._hosts = (Host(0, 0, ""),)

    def status(self) -> JobStatus:
        return self._batch.statuses([self.id])[0]

    def cancel(self) -> JobStatus:
        if not self.status().ended:
            self._batch.stop(self.id)
        return self._wait(None, "all", for_queue=False)

    def _record(self) -> m.Job | None:
        if (status := self.status()).state != "running":
            return None
        return {
            "id": self.id,
            "attempt": status.attempts,
            "name": self.name,
            "command": "",
            "started": status.started,
            "mesh": True,
            "workers": list(status.workers),
        }

    def _is_own(self, attempt: int) -> bool:
        return entries.job_of(self._journal.order, attempt) == self.id
