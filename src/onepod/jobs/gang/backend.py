"""Starts and lists the jobs that a pod's agents run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from onepod.hosts.session import Session
from onepod.jobs.base import Backend, Batch, Job
from onepod.jobs.gang.job import GangJob, records, statuses
from onepod.jobs.gang.start import Start
from onepod.model.jobs import JobSpec, JobStatus
from onepod.protocol import messages as m

if TYPE_CHECKING:
    from onepod.hosts.copy import CopyResult
    from onepod.hosts.setup.apply import SetupResult


class GangBackend(Backend):
    _latest: GangJob | None = None

    def submit(self, spec: JobSpec) -> Job:
        return self.submit_batch(spec).jobs[0] if spec.is_queued else self.start(spec)

    def submit_batch(self, spec: JobSpec) -> Batch:
        from onepod.jobs.gang.enqueue import enqueue, items_of
        from onepod.jobs.gang.queued import QueuedBatch, QueuedJob

        first = self._reach(lambda session: enqueue(session, spec, items_of(spec)))
        names = [point.name for point in spec.points] or [spec.checked().name]
        session = self._reach.session
        jobs = [QueuedJob(session, id, name, spec.chips) for id, name in enumerate(names, first)]
        return QueuedBatch(session, jobs)

    def batch_of(self, ids: Collection[int]) -> Batch:
        from onepod.jobs.gang.queued import QueuedBatch, QueuedJob

        jobs = super().batch_of(ids).jobs
        are_queued = all(isinstance(job, QueuedJob) for job in jobs)
        return QueuedBatch(self._reach.session, jobs) if are_queued else Batch(jobs)

    def start(self, spec: JobSpec) -> GangJob:
        job = self._reach(lambda session: Start(session, spec).run())
        if self._latest:  # or a program that starts many jobs would hold a socket for each
            self._latest.let_go()
        self._latest = job
        job.monitor()
        return job

    def jobs(self) -> list[Job]:
        return self._reach(lambda s: [_handle(s, record) for record in records(s)])

    def statuses(self) -> list[JobStatus]:
        return self._reach(lambda session: statuses(session, records(session)))

    def setup(self, force: bool) -> SetupResult:
        from onepod.hosts.setup.apply import set_up

        return self._reach(lambda session: set_up(session, force))

    def pull(self, source: str, dest: str, workers: Sequence[int]) -> CopyResult:
        from onepod.hosts.copy import pull

        return self._reach(lambda session: pull(session, source, dest, workers))


def _handle(session: Session, record: m.Job) -> Job:
    if "queued" not in record:
        return GangJob(session, record)
    from onepod.jobs.gang.queued import QueuedJob

    return QueuedJob(session, record["id"], record["name"], record["queued"]["chips"])
