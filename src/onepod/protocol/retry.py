"""Whether a job gets another attempt. Supervisors, suites and the pod's queue all ask this."""

from __future__ import annotations

from typing import Literal, NamedTuple

from onepod.protocol import messages as m

Outcome = Literal["succeeded", "failed", "hung", "lost", "cancelled", "timed_out"]
RETRIED: tuple[Outcome, ...] = ("lost", "failed", "hung")  # the only ones that ever are


class Policy(NamedTuple):
    retries: int  # of the program's own failures
    recover: bool
    free_hangs: int = 3  # that recovery starts again, since a job may hang every time
    most_attempts: int = 1000


class Counts(NamedTuple):
    attempt: int = 1
    failures: int = 0
    hangs: int = 0  # that cost no retry


def outcome_of(verdict: m.Verdict) -> Outcome:
    return "hung" if "hang" in verdict else verdict["state"]


def next_attempt(policy: Policy, counts: Counts, outcome: str) -> Counts | None:
    """What the next attempt begins with, after one with that Outcome. None if it was the last."""
    after = counts._replace(attempt=counts.attempt + 1)
    if counts.attempt >= policy.most_attempts or outcome not in RETRIED:
        return None
    if outcome == "lost":
        return after if policy.recover else None
    if outcome == "hung" and policy.recover and counts.hangs < policy.free_hangs:
        return after._replace(hangs=counts.hangs + 1)
    return (
        after._replace(failures=counts.failures + 1) if counts.failures < policy.retries else None
    )
