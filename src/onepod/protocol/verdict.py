"""Judges a job from its hosts' exits. Hosts and client use this one rule, so they agree."""

from __future__ import annotations

import re
import time
from typing import Mapping

from onepod.protocol import messages as m

_CODES = {"cancelled": 130, "timed_out": 124, "lost": 125, "failed": 1}
# What JAX and Gloo say in a process whose peer has gone.
_LOST_PEER = (
    rb"distributed service detected fatal errors|[Aa]nother task died"
    rb"|[Ss]hutdown barrier has failed"
    rb"|[Gg]loo.*(Connection (closed|reset) by peer|Broken pipe)"
)
# What JAX's own threads log then, up to and including its abort of the process.
_OF_JAX = (
    rb"(?m)^.*(preemption_sync_manager|coordination_service\w*)\.cc:\d+\] .*\n?"
    rb"(Additional GRPC .*\n.*\n?)?|^.*:\d+\] Terminating process because (?s:.*)"
)
_LAST_BYTES, _ABORTED = 8192, 134


def lost(worker: int) -> m.Exit:
    """The exit of a host that cannot tell its own."""
    return {"code": 125, "time": time.time(), "stop": {"state": "lost", "worker": worker}}


def own_output(output: bytes, has_crashed: bool) -> bytes:
    """A program that has crashed can outlive its peers, and JAX then tells of their loss."""
    return re.sub(_OF_JAX, b"", output) if has_crashed else output


def own_code(code: int, crash: m.Crash | None) -> int:
    return crash["code"] if crash and code == _ABORTED else code


def shows_lost_peer(output: bytes) -> bool:
    return bool(re.search(_LOST_PEER, output[-_LAST_BYTES:]))


def judge(exits: Mapping[int, m.Exit]) -> m.Verdict:
    in_order = sorted(exits.items(), key=lambda item: (item[1]["time"], item[0]))
    bad = [(worker, end) for worker, end in in_order if end["code"] or "stop" in end]
    stops = [end["stop"] for _, end in bad if "stop" in end]
    fine: m.Verdict = {
        "state": "succeeded",
        "code": 0,
        "worker": None,
        "ended": in_order[-1][1]["time"],
        "stopped": len(stops),
    }
    if not bad:
        return fine
    first = bad[0][1].get("stop")
    if not first or first["state"] not in ("cancelled", "timed_out"):
        # Programs crash when a peer vanishes, often before the loss is noticed.
        first = next((stop for stop in stops if stop["state"] == "lost"), None)
    if not first:
        if any("stop" not in end for _, end in bad):
            worker, code = _first_to_fail(bad)
            stopped = sum("stop" in end for other, end in bad if other != worker)
            return {**fine, "state": "failed", "code": code, "worker": worker, "stopped": stopped}
        first = stops[0]
    state = first["state"]
    if "hang" in first:
        fine["hang"] = first["hang"]
    return {**fine, "state": state, "code": _CODES[state], "worker": first.get("worker")}


def _first_to_fail(bad: list[tuple[int, m.Exit]]) -> tuple[int, int]:
    """With its exit code. A crash can end the peers before its own process or script has ended."""
    found = [(worker, end) for worker, end in bad if "stop" not in end]
    if all("crash" in end or end.get("after_peer") for _, end in found):
        found += [(worker, end) for worker, end in bad if "stop" in end and "crash" in end]
    worker, end = min(
        found, key=lambda it: ("after_peer" in it[1], it[1].get("crash", it[1])["time"])
    )
    return worker, end["crash"]["code"] if "stop" in end else own_code(
        end["code"], end.get("crash")
    )
