"""A pod that this machine is connected to.

Methods import what they need when called, so that a warm command loads only its own share.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from onepod.api.turn import in_turn
from onepod.hosts.session import Session
from onepod.lifecycle.reach import Reach
from onepod.model.durations import optional_duration
from onepod.model.errors import UsageError
from onepod.model.pods import Host, PodInfo
from onepod.model.workers import Workers
from onepod.protocol import ops
from onepod.providers.registry import traits

if TYPE_CHECKING:
    from onepod.hosts.copy import CopyResult
    from onepod.hosts.execute import ExecResult
    from onepod.hosts.forward import Forward
    from onepod.hosts.setup.apply import SetupResult
    from onepod.hosts.sync.send import SyncResult
    from onepod.jobs.base import Backend, Job
    from onepod.jobs.kernel.client import Kernel
    from onepod.jobs.supervised.backend import Supervision
    from onepod.model.jobs import Command, JobStatus, OnOutput


class _Default(int):
    """A worker number that the caller did not choose."""


_FIRST_WORKER = _Default(0)
_T = TypeVar("_T")


class Pod:
    """Get one from `onepod.up` or `onepod.connect`. A `with` block deletes one that `up` made."""

    def __init__(self, session: Session, delete_on_exit: bool = False) -> None:
        self._reach = Reach(session)
        self._delete_on_exit = delete_on_exit
        self._started: list[Job] = []  # in a `with` block

    def __repr__(self) -> str:
        return f"<Pod {self.name} with {len(self.hosts)} hosts>"

    def __enter__(self) -> Pod:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._delete_on_exit:
            from onepod.api.leave import delete_if_free

            delete_if_free(self._session, self._started if error else ())

    @property
    def name(self) -> str:
        return self._session.info.place.name

    @property
    def hosts(self) -> tuple[Host, ...]:
        return self._session.info.hosts

    @property
    def keeps_hosts(self) -> bool:
        """False where each job gets new hosts, as on GKE. Only jobs and `pull` work there."""
        return traits(self._session.info.place.provider).keeps_hosts

    def status(self) -> PodInfo:
        """What the cloud says now."""
        from onepod.lifecycle.find import locate

        return locate(self._session.realm, self.name)

    def setup(self, *, force: bool = False) -> SetupResult:
        """Brings every host to what [setup] says. What is already done is not done again."""
        return self._backend.setup(force)

    def sync(self, *, force: bool = False) -> SyncResult:
        """Makes every host's work folder equal to the project. `force` does so under a job."""
        from onepod.hosts.sync.send import sync

        return self._reach(lambda session: sync(session, force))

    def exec(
        self,
        command: Command,
        *,
        workers: Workers = "all",
        env: Mapping[str, str] | None = None,
        timeout: str | float | None = None,
        on_output: OnOutput | None = None,
        stdin: int | None = None,
    ) -> ExecResult:
        """Runs a shell line or an argument list to its end on each of `workers`.

        With `on_output(worker, stream, data)`, output goes there and not into the result.
        `stdin` is a file descriptor whose bytes every worker gets.
        """
        from onepod.hosts.execute import execute

        args, seconds = self._session.users_command(command, env), optional_duration(timeout)
        return self._reach(
            lambda s: execute(s, args, s.select(workers), on_output, stdin, timeout=seconds)
        )

    def run(
        self,
        command: Command,
        *,
        name: str = "",
        env: Mapping[str, str] | None = None,
        timeout: str | float | None = None,
        sync: bool = True,
        keep: Sequence[str] = (),
        hang_timeout: str | float | None = None,
        grace: str | float | None = None,
        profile: bool = False,
        queue: bool = False,
        chips: int | None = None,
        workers: Workers | None = None,
        after: Job | int | str | None = None,
        retries: int = 0,
    ) -> Job:
        """Syncs, starts a job on all hosts, and returns while it runs.

        `keep` names paths to `pull` afterwards. It matters only where hosts go with their job.
        The job is stopped when no host has printed for `hang_timeout`. Whatever stops it, it has
        `grace` to save. `profile` prepares it for `Job.profile`.

        With `queue` it waits for its turn, and with `after` also for that job to succeed. With
        `chips` it is queued for that many chips of one host, which may be any of `workers`. A
        queued job that fails is started again up to `retries` times.
        """
        from onepod.model.jobs import JobSpec

        spec = JobSpec(command, name, env or {}, {}, optional_duration(timeout), sync, keep=keep)
        spec = spec._replace(hang_timeout=optional_duration(hang_timeout), profile=profile)
        spec = spec._replace(grace=optional_duration(grace))
        spec = in_turn(
            spec._replace(retries=retries), lambda: self._jobs, queue, chips, workers, after
        )
        if spec.needs_supervision:
            raise UsageError(
                "only a queued job is retried by its pod", "Use onepod.run for others."
            )
        has_journals = os.path.isdir(self._session.realm.runs_folder(self.name))
        job = (self._jobs if has_journals else self._backend).submit(spec)
        self._started += [job] * self._delete_on_exit
        return job

    def call(
        self, function: Callable[..., _T], /, *args: Any, workers: Workers = "all", **kwargs: Any
    ) -> list[_T]:
        """Runs a function in the pod's kernel, and returns each worker's result.

        The kernel is started if need be. What the function prints is printed here. If it raises,
        so does this, with a `RemoteError`.
        """
        from onepod.jobs.kernel.functions import call

        return call(self._kernel, function, args, kwargs, workers)

    def job(self, wanted: int | str | None = None) -> Job:
        """By id or name; by default the latest."""
        return self._jobs.find(wanted)

    def jobs(self) -> list[JobStatus]:
        """Oldest first."""
        return self._jobs.statuses()

    def cancel_all(self) -> list[JobStatus]:
        """Cancels this user's waiting and running jobs, and returns how each ended."""
        from onepod.providers.google.owner import owner

        return self._jobs.cancel_all(owner(self._session.realm))

    def push(
        self, source: str | os.PathLike[str], dest: str = ".", *, workers: Workers = "all"
    ) -> CopyResult:
        """Copies a file or folder to hosts. A relative `dest` is in the work folder."""
        from onepod.hosts.copy import push

        return self._reach(lambda s: push(s, os.fspath(source), dest, s.select(workers)))

    def pull(
        self, source: str, dest: str | os.PathLike[str] = ".", *, workers: Workers = _FIRST_WORKER
    ) -> CopyResult:
        """Copies a file or folder from hosts; from several, into `dest`/worker-N.

        With no `workers`, a path that worker 0 lacks comes from the one host that has it.
        """
        from onepod.api.pull import pull

        realm, _, project, progress, _ = self._session
        chosen = None if workers is _FIRST_WORKER else workers
        return pull(
            realm,
            project,
            self.name,
            progress,
            lambda: self._reach,
            source,
            os.fspath(dest),
            chosen,
        )

    def shell(self, worker: int = 0) -> int:
        """Joins this process's terminal to a shell on one host. Returns the shell's exit code."""
        from onepod.hosts.shell import shell

        return self._reach(lambda session: shell(session, session.select(worker)[0]))

    def forward(self, port: int, *, worker: int = 0, local_port: int | None = None) -> Forward:
        """Makes a port of one host's loopback reachable on this machine's, until it is closed.

        The result's `port` is `local_port`; by default `port` if that is free, else any other.
        """
        from onepod.hosts.forward import Forward

        self._reach(lambda session: session.link.ask(ops.HELLO, {}, session.select(worker)))
        return Forward(self._session, worker, port, local_port)

    def down(self) -> None:
        """Deletes the pod, and returns when nothing of it is billing."""
        from onepod.api.leave import delete_named

        self._delete_on_exit = False
        delete_named(self._session.realm, self.name, self._session.progress)

    @property
    def _session(self) -> Session:
        return self._reach.session

    @cached_property
    def _kernel(self) -> Kernel:
        from onepod.jobs.kernel.client import Kernel

        return Kernel(self._reach)

    @cached_property
    def _backend(self) -> Backend:
        from onepod.jobs.registry import backend_of

        return backend_of(self._reach)

    @property
    def _jobs(self) -> Supervision:
        from onepod.jobs.supervised.backend import Supervision

        realm, _, project, progress, _ = self._session
        return Supervision(realm, self.name, lambda: self._backend, progress, project.pod.bucket)
