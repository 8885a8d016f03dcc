"""A pod's jobs: those that its hosts know, and the supervised ones, which outlive it."""

from __future__ import annotations

import os
from collections.abc import Callable

from onepod.agent.wire import Json
from onepod.pod import jobs, known
from onepod.pod.job import Job
from onepod.pod.jobs import JobStatus
from onepod.pod.session import Session
from onepod.pod.supervisor import journal
from onepod.spec.errors import NotFoundError, OnepodError, did_you_mean
from onepod.spec.progress import Progress
from onepod.spec.realm import Realm

# Gives a session on the pod, and the records of the jobs that its hosts know.
Fetch = Callable[[], tuple[Session, list[Json]]]


class JobList:
    def __init__(self, realm: Realm, pod: str, fetch: Fetch, progress: Progress) -> None:
        self._pod = pod
        self._supervised: dict[int, Job] = {}
        self._records: list[Json] = []
        self._session: Session | None = None
        if ids := journal.ids(realm, pod):
            from onepod.pod.supervisor.job import SupervisedJob

            for job_id in ids:
                log = journal.load(realm, pod, job_id)
                self._supervised[job_id] = SupervisedJob(realm, log, progress)
            if not known.recall(realm, pod):
                return
        try:
            self._session, records = fetch()
        except OnepodError:
            if not ids:
                raise
        else:
            self._records = [job for job in records if job["id"] not in self._supervised]

    def statuses(self) -> list[JobStatus]:
        """Oldest first."""
        found = [job.status() for job in self._supervised.values()]
        if self._session:
            found += jobs.statuses(self._session, self._records)
        return sorted(found, key=lambda job: job.id)

    def find(self, wanted: int | str | None) -> Job:
        """By id, or the latest of that name, or the latest."""
        found = list(self._supervised.values())
        if self._session:
            found += [Job(self._session, record) for record in self._records]
        found.sort(key=lambda job: job.id)
        matches = [job for job in found if str(job.id) == str(wanted)]
        if matches := matches or [job for job in found if wanted in (None, job.name)]:
            return matches[-1]
        if not found:
            raise NotFoundError(f"{self._pod} has run no job", "Start one with: onepod run")
        hint = did_you_mean(str(wanted), [job.name for job in found])
        raise NotFoundError(f"there is no job {wanted}", hint or f"The latest is {found[-1].id}.")


def last_supervised_pod(realm: Realm) -> str:
    """The pod to mean when none is named and none is connected, or ""."""
    folder = journal.runs_folder(realm)
    pods = [p for p in os.listdir(folder) if journal.ids(realm, p)] if os.path.isdir(folder) else []
    return max(pods, key=lambda pod: os.path.getmtime(os.path.join(folder, pod)), default="")
