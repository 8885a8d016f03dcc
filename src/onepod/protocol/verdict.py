"""Judges a job from its hosts' exits. Hosts and client use this one rule, so they agree.

An exit is {"code", "time"}, with "stop": {"state", "worker"} if onepod ended the command; `time`
is then when it began to.
"""

from __future__ import annotations

import time
from typing import Mapping

from onepod.protocol.wire import Json

_CODES = {"cancelled": 130, "timed_out": 124, "lost": 125, "failed": 1}


def lost(worker: int) -> Json:
    """The exit of a host that cannot tell its own."""
    return {"code": 125, "time": time.time(), "stop": {"state": "lost", "worker": worker}}


def judge(exits: Mapping[int, Json]) -> Json:
    """{"state", "code", "worker", "ended", "stopped"}: `worker` is the one to blame, if any."""
    in_order = sorted(exits.items(), key=lambda item: (item[1]["time"], item[0]))
    bad = [(worker, end) for worker, end in in_order if end["code"] or "stop" in end]
    stops = [end["stop"] for _, end in bad if "stop" in end]
    summary = {"ended": in_order[-1][1]["time"], "stopped": len(stops)}
    if not bad:
        return {"state": "succeeded", "code": 0, "worker": None, **summary}
    first = bad[0][1].get("stop", {})
    if first.get("state") not in ("cancelled", "timed_out"):
        # Programs crash when a peer vanishes, often before the loss is noticed.
        first = next((stop for stop in stops if stop["state"] == "lost"), {})
    if not first:
        for worker, end in bad:
            if "stop" not in end:
                return {"state": "failed", "code": end["code"], "worker": worker, **summary}
        first = stops[0]
    state = first["state"]
    return {"state": state, "code": _CODES[state], "worker": first.get("worker"), **summary}
