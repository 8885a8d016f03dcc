"""A supervised job that has the pod to itself. Each attempt is started directly, with no queue."""

from __future__ import annotations

import threading

from onepod.base.threads import joinable
from onepod.jobs.gang.backend import GangBackend
from onepod.jobs.gang.job import GangJob, records
from onepod.jobs.supervised import from_bucket
from onepod.jobs.supervised.row import Row
from onepod.lifecycle.reach import Reach
from onepod.model.errors import OnepodError
from onepod.model.jobs import JobStatus
from onepod.store import archive


class DirectRow(Row):
    def start(self) -> None:
        order, session = self.order, self.session()
        # An earlier supervisor may have got as far as starting it, and then it has to be stopped.
        if self._journal.should_cancel() and all(job["id"] != order.id for job in records(session)):
            return self._cancel()
        self._give_lease(session)
        job = GangBackend(Reach(session)).start(self._attempt()._replace(sync=False))
        self.move(self.state._replace(phase="follow", job=job.record))
        self.note(f"job {order.id}: attempt {self.state.attempt} started")

    def follow(self) -> None:
        session, attempt = self.session(), self.state.attempt
        assert self.state.job
        job, seen = GangJob(session, self.state.job), self._archive.offsets(attempt)

        def keep(worker: int, stream: int, data: bytes) -> None:
            try:
                self._write(archive.Record(attempt, worker, stream, seen[worker], data))
            except OSError:
                if not self._journal.should_cancel():  # the hosts have it for the next try
                    raise

        if self._journal.should_cancel():
            job.cancel()
        joinable(self._pass_on_cancel, job, is_over := threading.Event())
        try:
            status = job.follow(keep, session.workers, seen)
        finally:
            is_over.set()
        self.ended(status)

    def ended(self, status: JobStatus) -> None:
        if status.state == "lost" and self._deletion_record():
            in_bucket = from_bucket.catch_up(self.realm, self._journal, self._write)
            if in_bucket and from_bucket.is_final(self._journal, in_bucket):
                return self.move(self.state._replace(phase="finish", result=in_bucket))
        super().ended(status)

    def _pass_on_cancel(self, job: GangJob, is_over: threading.Event) -> None:
        while not is_over.wait(0.1):
            try:
                if self._journal.should_cancel():
                    job.cancel()
                    return
            except OnepodError as error:
                if not is_over.wait(1):
                    self.held_up(f"{error.message}; trying again")
