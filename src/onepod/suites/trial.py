"""Takes one test from no pod to a verdict, on a new pod again whenever its pod is lost."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from onepod.api import choose as api
from onepod.api.pod import Pod
from onepod.jobs.gang.job import JobStatus
from onepod.lifecycle import create as lifecycle
from onepod.model.durations import format_duration
from onepod.model.errors import (
    CapacityError,
    LinkError,
    NotFoundError,
    OnepodError,
    QuotaError,
    SetupError,
)
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.store.batches import Claim, drop_claim
from onepod.store.pods import load_pod
from onepod.store.runs import Run, Status, baseline
from onepod.suites.judge import WINDOW, judge
from onepod.suites.log import Log
from onepod.suites.metrics import collect
from onepod.suites.metrics.reading import Reading
from onepod.suites.model import Case, Source

_LAST_LINES = 4
# xlml also has -x, but that prints secrets in a quoted form that masking could miss.
_PREAMBLE = ("set -eu", "trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR")


class Order(NamedTuple):
    realm: Realm
    project: Project
    case: Case
    claim: Claim
    run: Run  # with what is known beforehand
    verbose: bool = False


class _Lost(Exception):
    """The pod or one of its hosts went away, which says nothing about the test."""


class Trial(Progress):
    """`tell(kind, text)` hears of each "phase", "note" and "line" of the log."""

    def __init__(self, order: Order, tell: Callable[[str, str], None]) -> None:
        self.log = Log(lambda line: tell("line", line) if order.verbose else None)
        self._order, self._case, self._realm = order, order.case, order.realm
        self._tell = tell
        self._run = order.run
        self._timings: dict[str, float] = {}

    def note(self, text: str) -> None:
        self.log.say(text)

    def output(self, worker: int, stream: int, data: bytes) -> None:
        self.log.output(worker, stream, data)

    def carry_out(self) -> Run:
        """The pod is left for `release`."""
        while True:
            try:
                return self._finish(self._attempt())
            except (CapacityError, QuotaError) as error:
                hints = [hint for hint in error.hints if "--" not in hint]  # those are for `up`
                more = ["Add zones, or wait longer with queue_timeout."]
                lines = (error.message, *hints, *more * isinstance(error, CapacityError))
                return self.end("no_capacity", "\n".join(lines))
            except _Lost as lost:
                why = str(lost)
            except OnepodError as error:
                if not (why := self._death() or error.message * isinstance(error, LinkError)):
                    hints = [hint for hint in error.hints if "onepod setup" not in hint]
                    status: Status = "failed" if isinstance(error, SetupError) else "error"
                    return self.end(status, "\n".join((error.message, *hints)))
            attempts = self._run.attempts
            if self._order.claim.job or attempts > self._case.retries:
                return self.end("no_capacity", f"{why} in attempt {attempts}, the last one")
            self.log.say(note := f"{why}; starting attempt {attempts + 1} on a new pod")
            self._tell("note", note)
            self._run = self._run._replace(attempts=attempts + 1)
            try:
                with self._phase("queue", "replacing its pod"):
                    _delete(self._realm, self._order.claim.pod)
            except OnepodError as error:
                return self.end("error", str(error))

    def end(self, status: Status, message: str) -> Run:
        return self._finish(self._run._replace(status=status, message=message))

    def _finish(self, run: Run) -> Run:
        self.log.say(": ".join(filter(None, (run.status, run.message.partition("\n")[0]))))
        timings = {phase: round(seconds, 3) for phase, seconds in self._timings.items()}
        return run._replace(ended=time.time(), timings=timings)

    def _attempt(self) -> Run:
        case, (env, source) = self._case, self._outputs()
        with self._phase("queue", "waiting for a pod"):
            pod = self._pod()
        with self._phase("setup", "setting up"):
            pod.setup()
            if pod.keeps_hosts:
                pod.sync()
            old = collect.existing(self._realm, pod, source)
            first = collect.set_aside(source)
            if case.setup and not pod.keeps_hosts:  # what it did would end with its job
                case = case._replace(setup=(), run=("(", *case.setup, ")", *case.run))
            if case.setup:
                job = self._script(pod, [*first, *case.setup], env)
                if job.state != "succeeded":
                    return self._failed("setup", job)
        with self._phase("run", "running"):
            job = self._script(pod, case.run if case.setup else [*first, *case.run], env)
        secrets = [os.environ.get(name, "") for name, value in case.env if value is None]
        reading = Reading(source, secrets)
        if source != Source():
            with self._phase("collect", "reading metrics"):
                collect.collect(self._realm, pod, source, old, job.id, reading)
        run = self._run if job.state == "succeeded" else self._failed("run", job)
        run = run._replace(
            metrics=reading.metrics(),
            dimensions=reading.dimensions,
            rows=reading.rows(),
            notes=tuple(reading.notes()),
        )
        if job.state != "succeeded":
            return run
        history = baseline(self._realm, run.name, run.project, WINDOW)
        return judge(case, run, reading.problems, history)

    def _outputs(self) -> tuple[dict[str, str], Source]:
        """The variable that names this attempt's folder in a bucket, and the paths that use it."""
        case, run = self._case, self._run
        if not case.output:
            return {}, case.source
        day = time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(run.started))
        name = "".join(c if c.isalnum() or c in "-_." else "-" for c in case.name)
        folder = f"{case.output}/{name}-{day}-{run.uuid[:6]}-{run.attempts}"
        return {"GCS_OUTPUT": f"{folder}/"}, case.source._replace(
            jsonl=case.source.jsonl.replace("$GCS_OUTPUT", folder),
            tensorboard=case.source.tensorboard.replace("$GCS_OUTPUT", folder).rstrip("/"),
        )

    def _pod(self) -> Pod:
        realm, project, claim = self._realm, self._order.project, self._order.claim
        if claim.job:
            return Pod(api.open_session(realm, project, claim.pod, self, "jobs"))
        info, _ = lifecycle.obtain(realm, self._case.pod._replace(name=claim.pod), self)
        self.log.say(f"{claim.pod} is ready in {info.place.zone}")
        lifecycle.connect(realm, info, self)
        return Pod(api.new_session(realm, info, project, self))

    def _script(self, pod: Pod, commands: Sequence[str], env: dict[str, str]) -> JobStatus:
        source = self._case.source
        job = pod.run(
            "\n".join((*_PREAMBLE, *commands)),
            name=self._order.claim.job or f"test {self._case.name}",
            env=env,
            timeout=self._case.timeout or None,
            sync=not pod.keeps_hosts,
            keep=[path for path in (source.jsonl, source.tensorboard) if path],
        )
        status = job.wait(self.output)
        if status.state == "lost":
            raise _Lost(self._death() or "its pod was preempted or lost a host")
        if status.state != "succeeded" and (death := self._death()):
            raise _Lost(death)  # a program that fails as its pod dies has not failed
        return status

    def _failed(self, script: str, job: JobStatus) -> Run:
        if job.state == "timed_out":
            message = f"{script} took more than {format_duration(self._case.timeout)}"
            return self._run._replace(status="timed_out", message=message)
        if job.state == "cancelled":
            return self._run._replace(status="error", message=f"someone cancelled its {script}")
        lines = [line for line in job.last_output.splitlines() if line.strip()][-_LAST_LINES:]
        message = f"{script} exited with {job.exit_code} on worker {job.failed_worker}"
        tail = (f"[{job.failed_worker}] {line[:500]}" for line in lines)
        return self._run._replace(status="failed", message="\n".join((message, *tail)))

    def _death(self) -> str:
        """What the cloud says has become of the pod, or "" if it knows of nothing."""
        try:
            state = lifecycle.locate(self._realm, self._order.claim.pod).state
        except OnepodError:
            return ""
        return {"preempted": "its pod was preempted", "failed": "its pod failed"}.get(state, "")

    @contextlib.contextmanager
    def _phase(self, name: str, words: str) -> Iterator[None]:
        self._tell("phase", words)
        self.log.say(words)
        started = time.monotonic()
        try:
            yield
        finally:
            self._timings[name] = self._timings.get(name, 0) + time.monotonic() - started


def release(realm: Realm, claim: Claim) -> None:
    """Deletes a test's pod, or stops its job on the user's. It is safe to repeat."""
    if claim.job:
        with contextlib.suppress(NotFoundError, lifecycle.PodGone):
            pod = Pod(api.open_session(realm, Project(realm.folder), claim.pod, Progress(), "jobs"))
            for job in pod.jobs():
                if job.name == claim.job and job.state in ("pending", "running", "recovering"):
                    pod.job(job.id).cancel()
    else:
        _delete(realm, claim.pod)
    drop_claim(realm, claim)


def _delete(realm: Realm, name: str) -> None:
    # A pod is recorded before it is asked for, so one with no record cannot exist.
    if load_pod(realm, name):
        with contextlib.suppress(NotFoundError):
            lifecycle.take_down(realm, name, Progress())
