"""Files that exist only on a pod, and would go with it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from onepod.base import disk
from onepod.hosts.session import Session
from onepod.link.client import repeat
from onepod.link.failures import NOT_REACHED, check
from onepod.model.sizes import count, format_size
from onepod.protocol import messages as m, ops
from onepod.protocol.tree import Copy


class Outputs(NamedTuple):
    files: int = 0
    bytes: int = 0
    example: str = ""
    workers: tuple[int, ...] = ()
    silent: tuple[int, ...] = ()  # workers that did not say what they hold
    foreign: str = ""  # a file of another user's, which is not saved

    def __str__(self) -> str:
        return f"{count(self.files, 'file')} ({format_size(self.bytes)}), such as {self.example}"


def note_pulled(session: Session, copies: Mapping[str, tuple[str, str]]) -> None:
    """For each file that is now whole on this machine: its path on a host, and its digest."""
    with contextlib.suppress(OSError):  # without the note, the files count as unsaved
        path = _pulled_file(session)
        disk.write_json(path, {**(disk.read_json(path) or {}), **copies})


def find(session: Session, patience: float) -> Outputs:
    """`patience` is for each host. A file that it has no time to compare counts as unsaved."""
    args: m.Outputs = {**_args(session), "seconds": patience * 0.8}
    results = session.link.poll(ops.OUTPUTS, args, session.workers, patience)
    holders = {worker: result for worker, result in sorted(results.items()) if result["count"]}
    return Outputs(
        sum(result["count"] for result in holders.values()),
        sum(result["bytes"] for result in holders.values()),
        next((f"{r['first']} on worker {w}" for w, r in holders.items()), ""),
        tuple(holders),
        tuple(worker for worker in session.workers if worker not in results),
        next((f"{r['foreign']} on worker {w}" for w, r in results.items() if r["foreign"]), ""),
    )


def save(session: Session, found: Outputs, folder: str) -> set[int]:
    """Copies them into `folder`/worker-N. Returns the workers that were not reached."""
    missed = set(found.workers)

    def attempt(envelope: m.Envelope) -> None:
        args: m.Outputs = {**_args(session), "send": True}
        with contextlib.ExitStack() as stack:
            call = stack.enter_context(
                session.link.call(ops.OUTPUTS, args, found.workers, **envelope)
            )
            copies = {w: Copy(os.path.join(folder, f"worker-{w}")) for w in found.workers}
            for copy in copies.values():
                stack.enter_context(copy.stage)
            for reply in call:
                if not reply.done:
                    copies[reply.worker].take(reply.head, reply.data)
                elif reply.error not in NOT_REACHED:
                    check([reply])
                    missed.discard(reply.worker)

    repeat(attempt)
    return missed


def _args(session: Session) -> m.Outputs:
    """Programs often write one file on every host, so a pull from one host counts for all."""
    pulled: dict[str, list[str]] = {}
    for path, digest in (disk.read_json(_pulled_file(session)) or {}).values():
        pulled.setdefault(path, []).append(digest)
    return {"pulled": pulled}


def _pulled_file(session: Session) -> str:
    return os.path.join(session.link.folder, "pulled.json")
