"""A job, as the Python API hands it out."""

from __future__ import annotations

from onepod.agent.wire import Json
from onepod.pod import jobs
from onepod.pod.execute import OnOutput
from onepod.pod.jobs import JobStatus
from onepod.pod.session import Session, Workers
from onepod.spec.pods import Host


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
