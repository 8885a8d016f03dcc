"""Stops a job on which no host has printed for its hang timeout, and first notes where it is.

It runs beside the gang monitor, so it needs the user's machine only where the gang monitor does.
"""

from __future__ import annotations

import time
from typing import Sequence

from onepod.protocol import messages as m, ops, stacks, wire
from onepod.protocol.node import Node

_ANSWER_SECONDS = 30.0
_STACKS_SECONDS = 150.0
_LONGEST_PAUSE = 60.0  # so that it ends soon after its job
_LONGEST_HEADLINE = 2000  # bytes on the wire; a job monitor takes an order in one small read


def watch(node: Node, key: str, workers: Sequence[int], limit: float) -> None:
    while (silence := _silence(node, key, workers)) is not None:
        if silence < limit:
            time.sleep(min(max(limit - silence, 0.1), _LONGEST_PAUSE))
            continue
        found = _ask(node, ops.JOB_STACKS, {"key": key, "native": False}, workers, _STACKS_SECONDS)
        if (_silence(node, key, workers) or 0) >= limit:  # it may have gone on meanwhile
            hosts = {w: found.get(w) or stacks.unseen("it did not answer") for w in workers}
            _stop(node, key, hosts, limit)


def _silence(node: Node, key: str, workers: Sequence[int]) -> float | None:
    """None once the job has ended. A host out of reach may be printing, so it counts as that."""
    answers = _ask(node, ops.JOB_SILENCE, {"key": key}, workers, _ANSWER_SECONDS)
    if answers and not any(answer["running"] for answer in answers.values()):
        return None
    return min(answers[worker]["seconds"] if worker in answers else 0 for worker in workers)


def _stop(node: Node, key: str, hosts: dict[int, m.Stacks], limit: float) -> None:
    where, odd = stacks.headline(hosts)
    lines = [f"no host has printed for {limit:g}s, so the job is stopped", *stacks.report(hosts)]
    text = "".join(f"onepod: {line}\n" for line in (*lines, *stacks.troubles(hosts), where))
    running = [worker for worker, host in hosts.items() if host["running"]]
    while len(wire.encode({"hang": where})) > _LONGEST_HEADLINE:
        where = where[: len(where) // 2] + "..."
    stop: m.Stop = {"state": "timed_out", "hang": where, "is_broken": True}
    if odd in running:
        stop["worker"], running = odd, [odd]
    _ask(node, ops.JOB_HUNG, {"key": key, "report": f"\n{text}"}, running[:1], _ANSWER_SECONDS)
    node.tell(ops.JOB_STOP, {"key": key, "stop": stop}, list(hosts))


def _ask(
    node: Node, op: ops.Op[m.A, m.R], args: m.Given[m.A], workers: Sequence[int], patience: float
) -> dict[int, m.R]:
    results: dict[int, m.R] = {}
    if workers:
        with node.call(op, args, workers) as call:
            while call.pending and (reply := call.receive(patience)):
                if not reply.error:
                    results[reply.worker] = reply.result
    return results
