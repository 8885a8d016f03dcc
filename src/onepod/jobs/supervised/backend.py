"""A pod's jobs: those that its hosts know, and the supervised ones, which outlive it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from onepod.jobs.base import Job
from onepod.jobs.gang.job import JobStatus
from onepod.model.errors import NotFoundError, OnepodError, did_you_mean
from onepod.model.pods import AGENT
from onepod.model.progress import Progress
from onepod.model.realm import Realm
from onepod.store import connections, journal

if TYPE_CHECKING:
    from onepod.jobs.backend import Backend


class JobList:
    def __init__(
        self, realm: Realm, pod: str, connect: Callable[[], Backend], progress: Progress
    ) -> None:
        self._pod = pod
        self._supervised: dict[int, Job] = {}
        self._others: list[Job] = []
        self._backend: Backend | None = None
        self._progress = progress
        self._doubt: OnepodError | None = None  # why there may be later jobs than these
        if ids := journal.ids(realm, pod):
            from onepod.jobs.supervised.job import SupervisedJob

            for job_id in ids:
                log = journal.load(realm, pod, job_id)
                self._supervised[job_id] = SupervisedJob(realm, log, progress)
            if (later := journal.latest(realm, pod)) > ids[-1]:
                self._doubt = NotFoundError(f"job {later} had no supervisor, and went with {pod}")
            if not connections.recall(realm, pod) and not _is_on_demand(realm, pod):
                return
        try:
            self._backend = connect()
            found = self._backend.jobs()
        except OnepodError as error:
            from onepod.lifecycle.create import PodGone, UnderRepair

            if not ids:
                raise
            runs_nothing = isinstance(error, (PodGone, UnderRepair, NotFoundError))
            if self._doubt or not (runs_nothing or journal.unfinished(realm, pod)):
                self._doubt = error
        else:
            self._doubt = None
            self._others = [job for job in found if job.id not in self._supervised]

    def statuses(self) -> list[JobStatus]:
        """Oldest first."""
        if self._doubt:
            self._progress.note(f"Only supervised jobs are listed: {self._doubt.message}")
        found = [job.status() for job in self._supervised.values()]
        if self._backend and self._others:
            found += self._backend.statuses(self._others)
        return sorted(found, key=lambda job: job.id)

    def find(self, wanted: int | str | None) -> Job:
        """By id, or the latest of that name, or the latest."""
        found = sorted([*self._supervised.values(), *self._others], key=lambda job: job.id)
        matches = [job for job in found if str(job.id) == str(wanted)]
        if self._doubt and not matches:
            advice = f"For an earlier job, give its id, such as {found[-1].id}."
            raise type(self._doubt)(self._doubt.message, *self._doubt.hints, advice)
        if matches := matches or [job for job in found if wanted in (None, job.name)]:
            return matches[-1]
        if not found:
            raise NotFoundError(f"{self._pod} has run no job", "Start one with: onepod run")
        hint = did_you_mean(str(wanted), [job.name for job in found])
        raise NotFoundError(f"there is no job {wanted}", hint or f"The latest is {found[-1].id}.")


def _is_on_demand(realm: Realm, pod: str) -> bool:
    """Such a pod is never connected to, and may have the name of one that had supervised jobs."""
    from onepod.providers import backend_name
    from onepod.store.pods import load_pod

    record = load_pod(realm, pod)
    return record is not None and backend_name(record.spec.provider) != AGENT


def last_supervised_pod(realm: Realm) -> str:
    """The pod to mean when none is named and none is connected, or ""."""
    folder = journal.runs_folder(realm)
    pods = [p for p in os.listdir(folder) if journal.ids(realm, p)] if os.path.isdir(folder) else []
    return max(pods, key=lambda pod: os.path.getmtime(os.path.join(folder, pod)), default="")
