"""Jobs: one command on all hosts, started, stopped and judged as one. The hosts keep them."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from onepod.base.tuples import NamedTuple
from onepod.hosts.session import Command, Session
from onepod.jobs.gang.start import Gang, key_of
from onepod.link.client import Stream
from onepod.link.failures import NOT_REACHED, check, name_workers
from onepod.model.errors import UsageError
from onepod.protocol import verdict, wire
from onepod.protocol.call import Reply
from onepod.protocol.wire import Json
from onepod.store import journal

if TYPE_CHECKING:
    from onepod.hosts.execute import OnOutput

JobState = Literal[
    "pending", "running", "recovering", "succeeded", "failed", "cancelled", "timed_out", "lost"
]

CANCEL_GRACE = 3.0
LONGEST_NAME = 200
_OUTAGE_SECONDS = 600.0  # for which a pod that the cloud calls ready is waited for
_ASK_CLOUD_SECONDS = 15.0


class JobStatus(NamedTuple):
    id: int
    name: str
    state: JobState
    exit_code: int | None
    attempts: int
    failed_worker: int | None
    command: str | tuple[str, ...]
    started: float  # Unix time
    ended: float | None = None
    stopped: int = 0  # hosts on which onepod ended it
    last_output: str = ""  # of the worker that failed; only `wait` fills this
    supervisor: Literal["", "running", "stopped"] = ""  # of a supervised job that has not ended
    error: str = ""  # why onepod could not see a supervised job through
    reason: str = ""  # why a scheduler has not started it, or what holds its supervisor up


def start(
    session: Session,
    args: Json,
    name: str = "",
    fixed: Json | None = None,
    request_id: str = "",
    sync: bool = False,
) -> Json:
    """Starts on all hosts once all have claimed their chips. Returns the job's record.

    A supervisor gives `fixed` fields of the record, and a `request_id` that survives its restart.
    """
    name, pod = checked_name(name, args["command"]), session.info.place.name
    if not fixed:
        journal.refuse_if_unfinished(session.realm, pod)
    first_free = max(journal.ids(session.realm, pod), default=0) + 1
    draft = {"id": first_free, "attempt": 1, "name": name, "command": args["command"]}
    job = Gang(session, args, draft, fixed or {}).start(request_id, sync)
    if first_free > 1 and not fixed:
        journal.note_latest(session.realm, pod, job["id"])
    _guard_from_here(session, job)
    return job


def checked_name(name: str, command: Command) -> str:
    if len(name) > LONGEST_NAME or not name.isprintable() or name.strip().isdigit():
        raise UsageError(
            f"{name[:LONGEST_NAME]!r} cannot name a job",
            f"A name is one line of up to {LONGEST_NAME} characters, and not a number.",
        )
    return name.strip() or default_name(command)


def default_name(command: Command) -> str:
    """train, for `python -u train.py --steps 9`."""
    words = command.split() if isinstance(command, str) else list(command)
    scripts = [word for word in words if word.endswith((".py", ".sh"))]
    before_script = words[: words.index(scripts[0])] if scripts else words[:-1]
    if "-m" in before_script and words[0].startswith("python"):
        scripts.insert(0, words[words.index("-m") + 1] + ".py")
    return os.path.splitext(os.path.basename((scripts or words)[0]))[0][:40] or "job"


def records(session: Session) -> list[Json]:
    """The last attempt of every job, oldest first."""
    replies: dict[int, Reply] = {}
    for worker in session.workers[:3]:  # every host knows every job
        replies |= session.link.gather("job.list", {}, [worker])
        if not replies[worker].error:
            break
    else:
        check(replies.values())
    return list({job["id"]: job for job in replies[worker].head["jobs"]}.values())


def statuses(session: Session, jobs: Sequence[Json]) -> list[JobStatus]:
    """Asks every host only about the jobs that have no verdict yet."""
    verdicts = {key_of(job): job.get("verdict") for job in jobs}
    if keys := [key for key, judged in verdicts.items() if not judged]:
        replies = session.link.gather("job.exits", {"keys": keys}, session.workers)
        answers = {w: reply.head["exits"] for w, reply in replies.items() if not reply.error}
        if not answers:
            check(replies.values())
        for key in keys:
            exits = {w: known[key] for w, known in answers.items() if key in known}
            if exits and all(exits.values()):
                missing = {w: verdict.lost(w) for w in session.workers if w not in exits}
                verdicts[key] = verdict.judge(exits | missing)
    return [_status(job, verdicts[key_of(job)]) for job in jobs]


def logs(session: Session, job: Json, workers: Sequence[int], on_output: OnOutput) -> None:
    """What the workers have printed so far."""
    args = {"key": key_of(job), "output": list(workers), "wait": False}
    check(_relay(session, Stream(session.link, "job.follow", args, workers), on_output).values())


def wait(
    session: Session,
    job: Json,
    workers: Sequence[int] = (),
    on_output: OnOutput | None = None,
    seen: dict[int, int] | None = None,
) -> JobStatus:
    """Until the job has ended on every host. Meanwhile passes on the output of `workers`.

    `seen` holds each worker's place in its log: where to begin, and how far `on_output` has got.
    """
    _guard_from_here(session, job)
    ends: dict[int, Reply] = {}
    asked_at = time.monotonic()

    def keep_trying(seconds: float) -> bool:
        nonlocal asked_at
        _guard_from_here(session, job)  # the link may have died, and its guard with it
        if ends:  # the others have ended, and they would not wait for this one either
            doomed = any("stop" in end.head.get("exit", {}) for end in ends.values())
            return seconds < (2 if doomed else 60) or len(stream.out_of_reach) < len(stream.pending)
        if seconds > 2 and time.monotonic() > asked_at:
            from onepod.lifecycle.create import explain_outage

            asked_at = time.monotonic() + _ASK_CLOUD_SECONDS
            explain_outage(session.realm, session.info)
            session.progress.waiting(f"reconnecting to {name_workers(stream.out_of_reach)}")
        return seconds < _OUTAGE_SECONDS

    args: Json = {"key": key_of(job), "output": list(workers) if on_output else [], "wait": True}
    stream = Stream(session.link, "job.follow", args, session.workers, keep_trying)
    stream.seen = {} if seen is None else seen
    if parked := session.link.parked.pop(key_of(job), None):
        if len(args["output"]) == len(session.workers) and not stream.seen:
            stream.adopt(parked)
        else:
            parked.call.close()
    return _judge(job, _relay(session, stream, on_output, ends))


def stop(
    session: Session, job: Json, state: JobState = "cancelled", grace: float = CANCEL_GRACE
) -> JobStatus:
    """Returns when no process of the job is left on any host that answers."""
    args = {"key": key_of(job), "stop": {"state": state}, "grace": grace}
    return _judge(job, session.link.gather("job.stop", args, session.workers))


def _relay(
    session: Session,
    stream: Stream,
    on_output: OnOutput | None,
    ends: dict[int, Reply] | None = None,
) -> dict[int, Reply]:
    ends = {} if ends is None else ends
    with contextlib.closing(stream):
        for reply in stream:
            if reply.done:
                ends[reply.worker] = reply
                if dropped := reply.head.get("exit", {}).get("dropped"):
                    session.progress.note(
                        f"Worker {reply.worker}'s full disk cost {dropped} bytes of output."
                    )
            elif on_output:
                if reply.head["gap"]:
                    session.progress.note(
                        f"Worker {reply.worker}'s log passed its size limit: "
                        f"about {reply.head['gap']} older bytes are gone."
                    )
                on_output(reply.worker, reply.head["stream"], reply.data)
    return ends


def _judge(job: Json, ends: Mapping[int, Reply]) -> JobStatus:
    if all(end.error for end in ends.values()):
        check(ends.values())
    check(end for end in ends.values() if end.error not in (*NOT_REACHED, "broken", "missing"))
    exits = {worker: end.head.get("exit") or verdict.lost(worker) for worker, end in ends.items()}
    status = _status(job, job.get("verdict") or verdict.judge(exits))
    if status.failed_worker is None:
        return status
    return status._replace(last_output=ends[status.failed_worker].head.get("tail", ""))


def _status(job: Json, judged: Json | None) -> JobStatus:
    command = job["command"] if isinstance(job["command"], str) else tuple(job["command"])
    status = JobStatus(
        job["id"], job["name"], "running", None, job["attempt"], None, command, job["started"]
    )
    if not judged:
        return status
    return status._replace(
        state=judged["state"],
        exit_code=judged["code"],
        failed_worker=judged["worker"],
        ended=judged["ended"],
        stopped=judged["stopped"],
    )


def _guard_from_here(session: Session, job: Json) -> None:
    if not job["mesh"] and not job.get("verdict"):
        session.link.ask("link.guard", {"key": key_of(job)}, [wire.LINK])
