"""Files that exist only on a pod, and would go with it."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from onepod.agent.files.tree import Copy
from onepod.agent.wire import Json
from onepod.link.client import repeat
from onepod.link.failures import NOT_REACHED, check, name_workers
from onepod.pod.session import Session
from onepod.spec.sizes import count, format_size

SAVED_BYTES = 2 * 10**9
_ANSWER_SECONDS = 10.0
_RESCUE_ANSWER_SECONDS = 120.0


class Outputs(NamedTuple):
    files: int = 0
    bytes: int = 0
    example: str = ""
    workers: tuple[int, ...] = ()
    silent: tuple[int, ...] = ()  # workers that did not say what they hold

    def __str__(self) -> str:
        return f"{count(self.files, 'file')} ({format_size(self.bytes)}), such as {self.example},"


def find(session: Session, patience: float = _ANSWER_SECONDS) -> Outputs:
    """On the hosts that answer soon: a pod that is half dead must still be quick to delete."""
    results = {}
    with session.link.call("outputs", {"work": session.work}, session.workers) as call:
        while call.pending and (reply := call.receive(patience)):
            if not reply.error:
                results[reply.worker] = reply.head
    # Programs often write one file on every host. Having pulled one of them is enough.
    pulled = {(p, size) for r in results.values() for p, size, is_pulled in r["named"] if is_pulled}
    found = Outputs()
    for worker, result in sorted(results.items()):
        unpulled = [(path, size) for path, size, is_pulled in result["named"] if not is_pulled]
        twins = [size for path, size in unpulled if (path, size) in pulled]
        if files := result["count"] - len(twins):
            path = next((path for path, size in unpulled if (path, size) not in pulled), "")
            found = Outputs(
                found.files + files,
                found.bytes + result["bytes"] - sum(twins),
                found.example or f"~/{path} on worker {worker}",
                (*found.workers, worker),
            )
    return found._replace(silent=tuple(w for w in session.workers if w not in results))


def rescue(session: Session, folder: str) -> str:
    """Before a delete that nobody watches: saves the outputs if they are few. Says what it did."""
    found = find(session, _RESCUE_ANSWER_SECONDS)
    missed, said = set(found.silent), []
    if found.bytes > SAVED_BYTES:
        said.append(
            f"{found} went with the pod: more than {format_size(SAVED_BYTES)} is not saved."
        )
    elif found.files:
        missed |= _save(session, found, folder)
        said.append(f"{found} existed only on the pod. Saved in {folder}")
    if missed:
        said.append(f"Files on {name_workers(sorted(missed))} could not be saved: no answer came.")
    return "\n".join(said)


def _save(session: Session, found: Outputs, folder: str) -> set[int]:
    """Returns the workers that were not reached."""
    missed = set(found.workers)

    def attempt(envelope: Json) -> None:
        args = {"work": session.work, "send": True}
        with contextlib.ExitStack() as stack:
            call = stack.enter_context(
                session.link.call("outputs", args, found.workers, **envelope)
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
