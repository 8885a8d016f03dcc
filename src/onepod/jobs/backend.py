"""The one interface between a pod and whatever runs its jobs. A provider names its backend.

"agent" is onepod's own, over SSH (`AgentBackend`). The others hand each job to a scheduler, and
have hosts only while it runs. Adding one is adding a row to the table. The warm path never
imports this.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from onepod.hosts.copy import CopyResult
    from onepod.hosts.session import Command, Session
    from onepod.hosts.setup.apply import SetupResult
    from onepod.jobs.base import Job
    from onepod.jobs.gang.job import JobStatus
    from onepod.jobs.supervised.launch import Wishes
    from onepod.model.pods import PodSpec
    from onepod.providers.base import Request

_SCHEDULERS = {"jobset": ("onepod.jobs.jobset.backend", "JobSetBackend")}


class Backend(Protocol):
    """Following and stopping a job are the methods of the `Job` that this hands out."""

    def setup(self, force: bool) -> SetupResult: ...

    def start(
        self,
        command: Command,
        name: str,
        env: Mapping[str, str] | None,
        timeout: float | None,
        sync: bool,
        keep: Sequence[str],
    ) -> Job: ...

    def jobs(self) -> list[Job]:
        """Oldest first."""

    def statuses(self, jobs: Sequence[Job], /) -> list[JobStatus]: ...

    def pull(self, source: str, dest: str, workers: Sequence[int]) -> CopyResult: ...


class Scheduler(Backend, Protocol):
    """A backend that restarts jobs by itself, so they need no supervisor on this machine."""

    def submit(self, wishes: Wishes) -> Job: ...

    def plan(self, spec: PodSpec, wishes: Wishes) -> list[Request]:
        """What `submit` would send, but for secrets. No network."""


def scheduler_of(session: Session) -> Scheduler:
    module, attribute = _SCHEDULERS[session.info.backend]
    scheduler: Scheduler = getattr(import_module(module), attribute)(session)
    return scheduler
