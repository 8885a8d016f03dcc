"""When a pod is to delete itself. Every host has a copy, ending.json. Format 1."""

from __future__ import annotations

from onepod.agent.host import Host
from onepod.base import disk
from onepod.protocol import messages as m
from onepod.protocol.deletion import Motive
from onepod.protocol.retry import outcome_of

FORMAT = 1
# A client that is awake goes first: it can save files with no bucket, and tell the user.
_HEAD_START_SECONDS = 8.0
NEXT_ATTEMPT_SECONDS = 600.0  # for a supervisor to start an attempt that is due


def read(host: Host) -> m.Terms:
    terms: m.Terms | None = disk.read_json(f"{host.folder}/ending.json")
    return terms if terms and terms["format"] == FORMAT else {}


def change(host: Host, changes: m.Terms) -> None:
    with disk.lock(f"{host.folder}/ending.lock"):
        disk.write_json(f"{host.folder}/ending.json", {**read(host), **changes, "format": FORMAT})


def are_live(terms: m.Terms) -> bool:
    """Whether the pod could ever delete itself on them."""
    is_down = (claim := terms.get("claim")) and claim["down"] and terms.get("bucket")
    return bool(terms.get("calls") and (is_down or terms.get("idle_timeout")))


def outcome(claim: m.Claim, attempt: int, judged: m.Verdict | None) -> str:
    """The state in which an attempt ended, as a claim names it. "" if a later one is on its way."""
    if not judged or attempt < claim.get("attempt", 0):
        return ""
    return outcome_of(judged)


def motive(terms: m.Terms, job: int, state: str, idle: float) -> Motive | None:
    """`job` is the latest, or 0, and `state` its verdict, or "". `idle` is in seconds."""
    claim, timeout = terms.get("claim"), terms.get("idle_timeout")
    if claim and job <= claim["job"]:
        if not terms.get("bucket"):  # the job's log and outcome may exist only here
            return None
        is_over = job == claim["job"] and state and state not in claim["again"]
        if idle < (_HEAD_START_SECONDS if is_over else NEXT_ATTEMPT_SECONDS):
            return None
        if claim["down"]:
            return "finished"
    return "unwanted" if timeout and idle >= timeout + _HEAD_START_SECONDS else None
