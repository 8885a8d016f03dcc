"""Puts jobs into the pod's queue, with a snapshot of the project's files."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Sequence

from onepod.hosts import revision
from onepod.hosts.session import Session
from onepod.hosts.sync.send import syncing
from onepod.jobs.gang.start import launch_args, name_code
from onepod.link.client import repeat
from onepod.link.failures import NOT_REACHED, check, name_workers
from onepod.model.accelerators import parse_accelerator
from onepod.model.errors import UsageError
from onepod.model.jobs import JobSpec, Point
from onepod.protocol import messages as m, ops
from onepod.providers.google.owner import owner


def items_of(spec: JobSpec) -> list[m.Item]:
    return [_item(point) for point in spec.points] or [{}]


def check_share(chips: int, most: int) -> None:
    """`most` is how many chips a host has."""
    possible = [count for count in (1, 2, 4, 8) if count <= most]
    if chips not in possible:
        words = " or ".join(", ".join(map(str, possible)).rsplit(", ", 1))
        raise UsageError(
            f"a job cannot have {chips} of a host's {most} chips",
            f"--chips takes {words} on this pod. " * bool(possible)
            + "Without it, a job has the whole pod.",
        )


def enqueue(session: Session, spec: JobSpec, items: list[m.Item]) -> int:
    """Returns the first job's id. The others follow it, unless the items have their own."""
    launch, me = launch_args(session, spec), owner(session.realm)
    secrets = {name: launch["env"].pop(name) for name in launch["secrets"]}
    token = spec.attempt.token if spec.attempt else os.urandom(12).hex()
    wanted = session.select(spec.workers or "all")
    reached = _within_reach(session) if spec.chips else session.workers
    snapshot, sizes = repeat(lambda _: _freeze(session, spec, launch, me, token, reached))
    if spec.chips:
        if not (wanted := tuple(worker for worker in wanted if worker in sizes)):
            raise UsageError(f"{name_workers(session.select(spec.workers))} did not answer")
        check_share(spec.chips, max(sizes[worker] for worker in wanted))
        if type := session.info.type:  # torch_xla reads it in place of the metadata
            kind = parse_accelerator(type)
            one_host = kind._replace(chips=kind.chips_per_host)
            launch["defaults"]["TPU_ACCELERATOR_TYPE"] = one_host.name
    batch: m.Submitted = {
        "kind": "batch",
        "format": ops.QUEUE_FORMAT,
        "token": token,
        "time": time.time(),
        "owner": me,
        "launch": launch,
        "snapshot": snapshot,
        "chips": spec.chips,
        "workers": None if len(wanted) == len(session.workers) else list(wanted),
        "hosts": len(session.workers),
        "after": spec.after,
        "retries": spec.retries,
        "recover": spec.recover,
        "items": items,
    }
    logs = [worker for worker in reached if worker < ops.QUEUE_HOSTS]
    args: m.Add = {"batch": batch, "secrets": secrets, "lowest": spec.lowest_id}

    def add(_: m.Envelope) -> int:
        with session.link.call(ops.QUEUE_ADD, args, logs, gate=len(logs)) as call:
            for reply in call:
                if reply.done:
                    check([reply])
            return reply.result["first"]

    return repeat(add)


def _item(point: Point) -> m.Item:
    command = point.command if isinstance(point.command, str) else list(point.command)
    return {"name": point.name, "command": command, "env": dict(point.env)}


def _within_reach(session: Session) -> Sequence[int]:
    """A job on one host does not need them all."""
    replies = session.link.gather(ops.HELLO, {}, session.workers)
    reached = sorted(worker for worker, reply in replies.items() if reply.error not in NOT_REACHED)
    if not reached or reached[0] >= ops.QUEUE_HOSTS:
        check(replies.values())
    return reached


def _freeze(
    session: Session,
    spec: JobSpec,
    launch: m.Launch,
    whose: str,
    token: str,
    workers: Sequence[int],
) -> tuple[m.Snapshot | None, dict[int, int]]:
    """The snapshot, and how many chips each host has."""
    root = session.project.root
    snapshot: m.Snapshot | None = None
    staged = f".onepod/staged/{zlib.crc32(os.fsencode(whose + root)):08x}"
    if spec.sync:
        if not spec.attempt:  # else it was named when the project was copied
            revision.begin(root)
            name_code(launch, *revision.revision_of(root))
        with syncing(session, force=True, staged=staged) as under_way:
            under_way.workers = workers
            under_way.finish()
        apart = sorted(set(session.workers) - set(session.mirrors()))
        snapshot = {"fingerprint": under_way.fingerprint, "apart": apart}
    elif spec.chips:  # it needs a folder of its own all the same
        snapshot, staged = {"fingerprint": 0, "apart": []}, ".onepod/staged/empty"
    args: m.Freeze = {"staged": staged, "snapshot": snapshot, "token": token}
    hosts = session.link.ask(ops.QUEUE_FREEZE, args, workers)
    return snapshot, {worker: host["chips"] for worker, host in hosts.items()}
