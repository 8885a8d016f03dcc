"""A job as the Python API hands it out, and the backend that runs jobs through the agents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onepod.hosts.session import Command, Session, Workers
from onepod.jobs.gang import job as jobs
from onepod.jobs.gang.job import JobStatus
from onepod.model.pods import Host
from onepod.protocol.wire import Json

if TYPE_CHECKING:
    from onepod.hosts.copy import CopyResult
    from onepod.hosts.execute import OnOutput
    from onepod.hosts.setup.apply import SetupResult


class Job:
    """A handle on a job. The job belongs to the pod: it runs on when the handle is gone."""

    def __init__(self, session: Session, record: Json) -> None:
        self.id: int = record["id"]
        self.name: str = record["name"]
        self._session = session
        self._record = record

    def __repr__(self) -> str:
        return f"<Job {self.id} ({self.name})>"

    @property
    def hosts(self) -> tuple[Host, ...]:
        return self._session.info.hosts

    def status(self) -> JobStatus:
        return jobs.statuses(self._session, [self._record])[0]

    def wait(self, on_output: OnOutput | None = None, workers: Workers = "all") -> JobStatus:
        """Returns when the job has ended on every host, however it ended.

        `on_output(worker, stream, data)` gets what `workers` print, from the job's start.
        """
        return jobs.wait(self._session, self._record, self._session.select(workers), on_output)

    def logs(self, on_output: OnOutput, workers: Workers = "all") -> None:
        """Passes on what `workers` have printed so far."""
        jobs.logs(self._session, self._record, self._session.select(workers), on_output)

    def output(self, worker: int = 0) -> str:
        """What one worker has printed so far, both streams together."""
        pieces: list[bytes] = []
        self.logs(lambda _, __, data: pieces.append(data), worker)
        return b"".join(pieces).decode(errors="replace")

    def cancel(self) -> JobStatus:
        """Returns when no process of the job is left. A job that has ended stays as it ended."""
        return jobs.stop(self._session, self._record)


class AgentBackend:
    """A `Backend`. `reach` calls a function with a session, and again if that had to be mended."""

    def __init__(self, reach: Callable[[Callable[[Session], Any]], Any]) -> None:
        self._reach = reach

    def setup(self, force: bool) -> SetupResult:
        from onepod.hosts.setup.apply import set_up

        result: SetupResult = self._reach(lambda session: set_up(session, force))
        return result

    def start(
        self,
        command: Command,
        name: str,
        env: Mapping[str, str] | None,
        timeout: float | None,
        sync: bool,
        keep: Sequence[str],  # these hosts keep everything
    ) -> Job:
        def start(session: Session) -> Job:
            args = {**session.command_args(command, env), "timeout": timeout}
            return Job(session, jobs.start(session, args, name, sync=sync))

        job: Job = self._reach(start)
        return job

    def jobs(self) -> list[Job]:
        return list(self._reach(lambda s: [Job(s, record) for record in jobs.records(s)]))

    def statuses(self, found: Sequence[Job], /) -> list[JobStatus]:
        return list(self._reach(lambda s: jobs.statuses(s, [job._record for job in found])))

    def pull(self, source: str, dest: str, workers: Sequence[int]) -> CopyResult:
        from onepod.hosts.copy import pull

        result: CopyResult = self._reach(lambda session: pull(session, source, dest, workers))
        return result
