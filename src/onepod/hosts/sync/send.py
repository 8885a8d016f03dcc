"""One sync: send what changed, then repair any host whose fingerprint says that it differs.

Changes state what a path holds, not how it came to, so a host can take them whatever it had.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from onepod.base import disk
from onepod.hosts.session import Session
from onepod.hosts.sync.delta import Delta
from onepod.hosts.sync.index import Index
from onepod.hosts.sync.scan import list_folders
from onepod.hosts.sync.stamps import state_path
from onepod.link.client import repeat
from onepod.link.failures import check, name_workers
from onepod.model.errors import HostError, OnepodError, UsageError
from onepod.protocol import items, messages as m, ops, wire
from onepod.protocol.call import Call
from onepod.protocol.items import Item

_ROUNDS = 4


class SyncResult(NamedTuple):
    sent: int  # files
    deleted: int  # files
    bytes: int  # over the link from this machine


class Changes(NamedTuple):
    put: Sequence[str] = ()
    gone: Sequence[str] = ()


def sync(session: Session, force: bool = False) -> SyncResult:
    with syncing(session, force) as under_way:
        return under_way.finish()


@contextlib.contextmanager
def syncing(session: Session, force: bool = False, staged: str = "") -> Iterator[Sync]:
    """`staged` is a folder to fill in place of the work folder."""
    root = session.project.root
    check_root(root)
    state = state_path(session.link.folder, root) + ("-staged" if staged else "")
    try:
        with disk.lock(state + ".lock"):
            yield Sync(session, state, force, staged)
    except PermissionError as error:
        raise OnepodError(
            f"cannot read {error.filename}", "Make it readable, or list it in [sync] exclude."
        ) from None


def plan(wanted: Mapping[str, str], held: Iterable[Mapping[str, str]]) -> Changes:
    """One set of changes that serves all of `held`, so that no byte is sent twice."""
    put: set[str] = set()
    gone: set[str] = set()
    for versions in held:
        put.update(path for path, _ in wanted.items() - versions.items())
        gone.update(versions.keys() - wanted.keys())
    return Changes(sorted(put), sorted(gone))


class Sync:
    """Goes in rounds of `send` and `take`. The first may ride on another request."""

    def __init__(self, session: Session, state: str, force: bool, staged: str) -> None:
        # Those that are not known to be equal.
        self.workers: Sequence[int] = session.workers if staged else session.mirrors()
        self._session = session
        self._index = index = Index(state)
        self._args: m.Sync = {"work": staged or session.work, "force": force}
        self._sent: set[str] = set()
        self._deleted = dict.fromkeys(session.workers, 0)
        self._bytes = 0
        # What the hosts are thought to have, to copy from, until one is found to differ.
        self._has_base, self._signatures = bool(index.versions), dict(index.signatures)
        root, exclude = session.project.root, session.project.exclude
        changes = Changes(*index.update(list_folders(root, exclude, state + ".scan")))
        self._changes = changes if self._has_base else Changes()  # hosts may well have it all

    @property
    def has_news(self) -> bool:
        """Whether the project has changed since the last sync, or has had none."""
        return not self._has_base or any(self._changes)

    @property
    def fingerprint(self) -> int:
        return self._index.fingerprint

    def finish(self) -> SyncResult:
        for _ in range(_ROUNDS):
            if self.workers:
                self.take(repeat(self._exchange))
        if self.workers:
            raise HostError(
                f"files keep changing on {name_workers(self.workers)}, among them "
                f"{[*self._changes.put, *self._changes.gone, 'none now'][0]}",
                "If a job writes to them, list them in [sync] exclude.",
            )
        self._index.save()
        return SyncResult(len(self._sent), max(self._deleted.values()), self._bytes)

    def send(
        self, call: Call[m.Empty, m.Empty, m.Batch], before_end: Callable[[], None] = lambda: None
    ) -> None:
        changes, versions = self._changes, self._index.versions
        packer = items.Packer(call.send)
        for path in changes.gone:
            packer.add(Item(items.DELETION, path))
        holders = self._index.holders(changes.put) if self._has_base else {}
        for path in changes.put:
            if path in versions and not call.settled():
                self._pack(packer, path, holders)
        before_end()
        packer.flush(end=True, wanted=self._index.fingerprint)
        self._bytes += call.bytes_sent

    def take(self, results: Mapping[int, m.Synced]) -> None:
        """Plans the next round, for the hosts whose fingerprint differs."""
        self._report(results)
        self.workers = [worker for worker, result in results.items() if not result["equal"]]
        if self.workers:
            samples = {results[worker]["fingerprint"]: worker for worker in self.workers}
            held = repeat(partial(self._manifests, samples))
            self._changes = plan(self._index.versions, held)
            self._has_base, self._signatures = False, {}
        else:
            self._index.save()  # now, while the hosts start a job

    def _exchange(self, envelope: m.Envelope) -> dict[int, m.Synced]:
        with self._session.link.call(
            ops.SYNC, self._args, self.workers, more=True, **envelope
        ) as call:
            self.send(call)
            replies = list(call)
        check(replies)
        return {reply.worker: reply.result for reply in replies}

    def _pack(self, packer: items.Packer, path: str, holders: Mapping[str, str]) -> None:
        item = Item.of_version(path, self._index.versions[path])
        if item.kind != items.FOLDER:
            self._sent.add(path)
        if not item.digest:
            packer.add(item)
            return
        mode, digest = item.mode, item.digest
        source = os.path.join(self._session.project.root, path)
        try:
            if digest in holders:
                item = packer.add_file(
                    path, mode, [(holders[digest], digest, 0, None)], lambda: digest
                )
            elif path in self._signatures:
                delta = Delta(source, path, self._signatures[path])
                item = packer.add_file(path, mode, delta.parts(), delta.digest)
            else:
                item = packer.add_file(path, mode, items.read_pieces(source))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            self._index.correct(path, None)  # it went while we looked; the fingerprints will tell
            self._sent.discard(path)
            return
        if item.digest != digest:
            self._index.correct(path, item.version())

    def _manifests(
        self, workers: Mapping[int, int], envelope: m.Envelope
    ) -> list[Mapping[str, str]]:
        """What the workers hold, given one for each fingerprint. That of nothing is 0."""
        held: list[Mapping[str, str]] = [{}] if 0 in workers else []
        if asked := [worker for fingerprint, worker in workers.items() if fingerprint]:
            with self._session.link.call(ops.SYNC_MANIFEST, self._args, asked, **envelope) as call:
                replies = list(call)
            check(reply for reply in replies if reply.done)
            held += [wire.decode(zlib.decompress(r.data)) for r in replies if not r.done]
        return held

    def _report(self, results: Mapping[int, m.Synced]) -> None:
        for worker, result in results.items():
            self._deleted[worker] += result["deleted"]
        if moved := {w: result for w, result in results.items() if "set_aside" in result}:
            worker = min(moved)
            paths = moved[worker]["set_aside"]
            self._session.progress.note(
                f"{', '.join(paths[:3])}{' and more' if len(paths) > 3 else ''} had been changed "
                f"on {name_workers(moved)}. The project's version is back; worker {worker}'s is "
                f"kept in {moved[worker]['aside_folder']}"
            )


def check_root(root: str) -> None:
    if os.path.basename(root) in ("", ".ssh", ".onepod") or root == os.path.expanduser("~"):
        raise UsageError(
            f"{root} is not a project folder, so it is not synced",
            "Change to the project's folder, or use --no-sync.",
        )
