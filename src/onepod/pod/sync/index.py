"""What the project held at the last sync. A cache: without it, sync asks the hosts."""

from __future__ import annotations

import marshal
import os
import stat
import time
from collections.abc import Iterable, Mapping

from onepod.agent import disk
from onepod.agent.files import items
from onepod.pod.sync import delta
from onepod.pod.sync.scan import Stat
from onepod.spec.errors import UsageError
from onepod.spec.sizes import format_size

LARGEST_FILE = 20 * 10**9
_FORMAT = 1


class Index:
    def __init__(self, path: str) -> None:
        self.versions: dict[str, str] = {}
        self.signatures: dict[str, delta.Signature] = {}
        self.fingerprint = 0
        self._stats: dict[str, Stat] = {}
        self._path = path
        self._changed = False
        try:
            with open(path, "rb") as file:
                version, *saved = marshal.loads(file.read())
            if version == _FORMAT:
                self.versions, self.signatures, self.fingerprint, self._stats = saved
        except (OSError, EOFError, ValueError, TypeError):
            pass

    def update(self, root: str, found: Mapping[str, Stat]) -> tuple[list[str], list[str]]:
        """Takes in a scan. Returns the paths that are new or changed, and those that are gone."""
        gone = list(self.versions.keys() - found.keys())
        changed = []
        known = self._stats.get
        now = time.time_ns()
        suspects = [path for path, status in found.items() if known(path) != status]
        check_sizes((path, found[path]) for path in suspects)
        for path in suspects:
            try:
                version = self._read(os.path.join(root, path), path, found[path])
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                gone.append(path)
                continue
            if version != self.versions.get(path):
                changed.append(path)
            self.put(path, version)
            if _has_settled(found[path], now):
                self._stats[path] = found[path]
        for path in gone:
            self.put(path, None)
        return changed, gone

    def put(self, path: str, version: str | None) -> None:
        """Also makes the next sync read the file again."""
        self._changed = True
        self._stats.pop(path, None)
        if old := self.versions.pop(path, None):
            self.fingerprint -= items.weight(path, old)
        if version:
            self.versions[path] = version
            self.fingerprint += items.weight(path, version)
        if path in self.signatures and not (version or "").endswith(self.signatures[path][0]):
            del self.signatures[path]

    def save(self) -> None:
        if self._changed:
            saved = (_FORMAT, self.versions, self.signatures, self.fingerprint, self._stats)
            disk.write_file(self._path, marshal.dumps(saved))

    def _read(self, source: str, path: str, status: Stat) -> str:
        mode, size = status[:2]
        if stat.S_ISDIR(mode):
            return items.version_of(["d", path, items.folder_mode(mode)])
        if stat.S_ISLNK(mode):
            return items.version_of(["l", path, os.readlink(source)])
        if size >= delta.SMALLEST:
            self.signatures[path] = delta.sign(source, size)
            digest = self.signatures[path][0]
        else:
            digest = items.file_digest(source)
        return items.version_of(["f", path, stat.S_IMODE(mode), [], digest])


def check_sizes(files: Iterable[tuple[str, Stat]]) -> None:
    for path, status in files:
        if status[1] > LARGEST_FILE:
            raise UsageError(
                f"{path} is {format_size(status[1])}, and sync takes files of up to "
                f"{format_size(LARGEST_FILE)}",
                "List it in [sync] exclude. Put data in a bucket or on a disk, or use onepod push.",
            )


def _has_settled(status: Stat, now: int) -> bool:
    """A file changed within one tick of its file system's clock may change again unseen."""
    changed_at = status[3]
    tick = 20_000_000 if changed_at % 10**9 else 2 * 10**9
    return now - changed_at > tick
