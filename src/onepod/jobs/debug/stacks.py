"""Gets a running job's stacks from its hosts, and notices when it looks stuck."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onepod.hosts.session import Session
from onepod.link.failures import check
from onepod.model.durations import format_duration
from onepod.model.errors import OnepodError, UsageError
from onepod.protocol import messages as m, ops, stacks

if TYPE_CHECKING:
    from onepod.jobs.base import Job

LONG_SILENCE = 300.0
_IDLE_PERCENT = 1.0
_ANSWER_SECONDS = 10.0


def locate(job: Job) -> tuple[Session, str, Sequence[int]]:
    """The way to its hosts, its key there, and their numbers."""
    session, record = job.on_hosts()
    if record.get("verdict"):
        raise has_ended(job)
    return session, f"{record['id']}-{record['attempt']}", record.get("workers") or session.workers


def has_ended(job: Job) -> UsageError:
    return UsageError(f"job {job.id} has ended", f"See what it printed with: onepod logs {job.id}")


def collect(job: Job, native: bool) -> dict[int, m.Stacks]:
    """A host that is out of reach is part of the answer, since the others may be waiting for it."""
    session, key, workers = locate(job)
    replies = session.link.gather(ops.JOB_STACKS, {"key": key, "native": native}, workers)
    if all(reply.error for reply in replies.values()):
        check(replies.values())
    hosts = {w: stacks.unseen(r.message) if r.error else r.result for w, r in replies.items()}
    if not any(host["running"] for host in hosts.values()):
        raise has_ended(job)
    for trouble in stacks.troubles(hosts):
        session.progress.note(trouble)
    return hosts


def hint_if_stuck(job: Job) -> str:
    """One line if no host has printed for long and no chip is at work. Else nothing."""
    with contextlib.suppress(OnepodError, OSError):  # whoever follows the job reports those
        session, key, workers = locate(job)
        for duty in (False, True):  # the chips are left alone while the job prints
            args: m.Quiet = {"key": key, "duty": duty}
            hosts = session.link.poll(ops.JOB_SILENCE, args, workers, _ANSWER_SECONDS).values()
            silence = min(host["seconds"] for host in hosts) if len(hosts) == len(workers) else 0
            if silence < LONG_SILENCE or any(d > _IDLE_PERCENT for h in hosts for d in h["duty"]):
                return ""
        return (
            f"job {job.id} has printed nothing for {format_duration(silence)}, and no chip is "
            f"busy. See where it is: onepod stack {job.id}"
        )
    return ""
