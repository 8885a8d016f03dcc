"""Copies files to and from hosts, by the rules of `cp -R`."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onepod.hosts.session import Session
from onepod.link.client import repeat
from onepod.link.failures import check, name_workers
from onepod.model.errors import NotFoundError, OnepodError
from onepod.model.workers import format_workers
from onepod.protocol import messages as m, ops, tree
from onepod.protocol.items import Packer
from onepod.protocol.request import Failure


class CopyResult(NamedTuple):
    files: int
    bytes: int  # over the link from this machine


def push(session: Session, source: str, dest: str, workers: Sequence[int]) -> CopyResult:
    if not os.path.exists(source):
        raise NotFoundError(f"there is no {source} on this machine")
    name = _name(source)
    args: m.Push = {"work": session.work, "path": dest, "name": name, "into": _is_into(dest, name)}

    def attempt(envelope: m.Envelope) -> CopyResult:
        with session.link.call(ops.PUSH, args, workers, **envelope) as call:
            packer = Packer(call.send)
            packer.add_tree(os.path.realpath(source), name)
            packer.flush(end=True)
            check(call)
            return CopyResult(packer.files, call.bytes_sent)

    with _local_errors():
        return repeat(attempt)


def pull(
    session: Session, source: str, dest: str, workers: Sequence[int], is_kept: bool = True
) -> CopyResult:
    """From several workers, each one's copy goes into a folder `worker-N` in `dest`.

    Unless the copy `is_kept`, the files still count as being only on the pod.
    """
    from onepod.hosts.outputs import note_pulled

    name = _name(source)
    args: m.Pull = {"work": session.work, "path": source, "name": name}
    if len(workers) == 1:
        places = {workers[0]: tree.destination(os.path.abspath(dest), name, _is_into(dest, name))}
    else:
        places = {w: (os.path.abspath(os.path.join(dest, f"worker-{w}")), name) for w in workers}

    def attempt(envelope: m.Envelope) -> CopyResult:
        copies: dict[int, tree.Copy] = {}
        files: list[tuple[int, str, str]] = []  # worker, path and digest
        ends = {}
        size = 0
        with contextlib.ExitStack() as stack:
            for reply in stack.enter_context(
                session.link.call(ops.PULL, args, workers, **envelope)
            ):
                if reply.done:
                    ends[reply.worker] = reply
                    continue
                root, new_name = places[reply.worker]
                if reply.worker not in copies:
                    # Renaming also keeps a host from writing beside what was asked for.
                    copies[reply.worker] = tree.Copy(root, new_name if name else "")
                    stack.enter_context(copies[reply.worker].stage)
                placed = copies[reply.worker].take(reply.head, reply.data)
                files += [(reply.worker, item.path, item.digest) for item in placed if item.digest]
                size += len(reply.data)
        check(ends.values())
        stored = {}
        for worker, path, digest in files:
            below = path.partition("/")[2] if name else path
            origin = posixpath.normpath(posixpath.join(ends[worker].result["source"], below))
            stored[os.path.join(places[worker][0], path)] = (origin, digest)
        if is_kept:
            note_pulled(session, stored)
        return CopyResult(sum(copy.files for copy in copies.values()), size)

    with _local_errors():
        return repeat(attempt)


def holder_of(session: Session, source: str) -> int:
    """The one worker that has a path. A program's rank 0 may be on any host."""
    args: m.Pull = {"work": session.work, "path": source, "name": "", "look": True}
    replies = session.link.gather(ops.PULL, args, session.workers).values()
    holders = [reply.worker for reply in replies if not reply.error]
    if len(holders) > 1:
        raise NotFoundError(
            f"worker 0 has no {source}, but {name_workers(holders)} have",
            f"Choose one with -w, or take each with: -w {format_workers(sorted(holders))}",
        )
    if not holders:
        check(reply for reply in replies if reply.error != "missing")
        check(replies)
    session.progress.note(f"Worker 0 has no {source}. It comes from worker {holders[0]}.")
    return holders[0]


def copy_new_events(session: Session, wanted: m.Events, into: str) -> None:
    """Appends to copies of TensorBoard's files, in `into`/worker-N, and to `wanted`'s sizes."""
    ends = []
    with session.link.call(ops.EVENTS, wanted, session.workers) as call:
        for reply in call:
            if reply.done:
                ends.append(reply)
                continue
            name, sizes = reply.head["name"], wanted["sizes"].setdefault(str(reply.worker), {})
            # From the root, so that no name that a host gives leads out of its folder.
            path = f"{into}/worker-{reply.worker}/{os.path.normpath(f'/{name}')}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "ab") as file:
                sizes[name] = sizes.get(name, 0) + file.write(reply.data)
    check(ends)


def _name(source: str) -> str:
    """The name that a copy gets. "" for `folder/.`, which means what the folder holds."""
    name = posixpath.basename(source.rstrip("/"))
    return "" if name in (".", "..", "~") else name


def _is_into(dest: str, name: str) -> bool:
    return dest.endswith("/") or not name


@contextlib.contextmanager
def _local_errors() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise OnepodError(str(failure)) from None
    except OSError as error:
        raise OnepodError(
            f"could not copy {error.filename or 'a file'}: {error.strerror}"
        ) from None
