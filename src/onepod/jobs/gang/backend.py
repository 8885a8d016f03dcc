"""Starts and lists the jobs that a pod's agents run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onepod.jobs.base import Backend
from onepod.jobs.gang.job import GangJob, records, statuses
from onepod.jobs.gang.start import Start
from onepod.model.jobs import JobSpec, JobStatus

if TYPE_CHECKING:
    from onepod.hosts.copy import CopyResult
    from onepod.hosts.setup.apply import SetupResult


class GangBackend(Backend):
    _latest: GangJob | None = None

    def submit(self, spec: JobSpec) -> GangJob:
        job = self._reach(lambda session: Start(session, spec).run())
        if self._latest:  # or a program that starts many jobs would hold a socket for each
            self._latest.let_go()
        self._latest = job
        job.guard()
        return job

    def jobs(self) -> list[GangJob]:
        return self._reach(lambda s: [GangJob(s, record) for record in records(s)])

    def statuses(self) -> list[JobStatus]:
        return self._reach(lambda session: statuses(session, records(session)))

    def setup(self, force: bool) -> SetupResult:
        from onepod.hosts.setup.apply import set_up

        return self._reach(lambda session: set_up(session, force))

    def pull(self, source: str, dest: str, workers: Sequence[int]) -> CopyResult:
        from onepod.hosts.copy import pull

        return self._reach(lambda session: pull(session, source, dest, workers))
