"""What the project held at the last sync. A cache: without it, sync asks the hosts."""

from __future__ import annotations

import marshal
import os
import stat
import time
from collections.abc import Iterable, Sequence

from onepod.base.cache import load_cache, save_cache
from onepod.hosts.sync import ahead, delta
from onepod.hosts.sync.scan import look_at
from onepod.hosts.sync.stamps import is_settled
from onepod.hosts.sync.statuses import Folder, Stat, sum_of
from onepod.model.errors import UsageError
from onepod.model.sizes import format_size
from onepod.protocol import items

LARGEST_FILE = 20 * 10**9
_FORMAT = 2


class Index:
    """Statuses are kept by folder, each with a sum, so a folder with no change is not unpacked."""

    def __init__(self, state: str) -> None:
        self.versions: dict[str, str] = {}
        self.signatures: dict[str, delta.Signature] = {}
        self.fingerprint = 0
        self._folders: dict[Folder, tuple[int, bytes]] = {}
        self._doubted: set[str] = set()  # to be read again, whatever their status
        self._state = state
        self._changed = self._new_names = False
        if saved := load_cache(state + ".index", _FORMAT):
            self.versions, self.signatures, self.fingerprint, self._folders, self._doubted = saved

    def update(self, folders: Sequence[Folder]) -> tuple[list[str], list[str]]:
        """Returns the paths that are new or changed, and those that are gone."""
        self._new_names = self._folders.keys() != set(folders)
        before, found = self._differing(folders)
        doubted, self._doubted = self._doubted, set()
        gone = list(before.keys() - found.keys())
        for path in gone:
            self._put(path, None)
        changed = []
        now = time.time_ns()
        suspects = [p for p, status in found.items() if before.get(p) != status or p in doubted]
        check_sizes((path, found[path]) for path in suspects)
        for path in suspects:
            try:
                version = self._read(folders[0][0] + path, path, found[path])
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                gone.append(path)
                self.correct(path, None)
                continue
            if version != self.versions.get(path):
                changed.append(path)
            self._put(path, version)
            if not is_settled(found[path][2:4], now):
                self._doubted.add(path)
        return changed, gone

    def correct(self, path: str, version: str | None) -> None:
        """For a file that changed while it was being read. The next sync reads it again."""
        self._put(path, version)
        self._doubted.add(path)

    def save(self) -> None:
        if self._changed:
            saved = (self.versions, self.signatures, self.fingerprint, self._folders, self._doubted)
            save_cache(self._state + ".index", _FORMAT, saved)
        if self._new_names:
            ahead.remember(self._state, list(self._folders))
        self._changed = self._new_names = False

    def _differing(self, folders: Sequence[Folder]) -> tuple[dict[str, Stat], dict[str, Stat]]:
        """The statuses in the folders that are not as they were: then, and now."""
        old, self._folders = self._folders, {}
        doubted = {path[: path.rfind("/") + 1] for path in self._doubted}
        doubted.update(f"{path}/" for path in self._doubted)
        early = ahead.sums()
        found: dict[str, Stat] = {}
        for folder in folders:
            known = old[folder][0] if folder in old and folder[1] not in doubted else None
            if known is None or early.get(folder) != known:
                statuses = look_at(folder)
                if (total := sum_of(statuses)) != known:
                    self._folders[folder] = (total, marshal.dumps(statuses))
                    found.update(statuses)
                    continue
            self._folders[folder] = old.pop(folder)
        self._changed = bool(found or old)
        before: dict[str, Stat] = {}
        for _, packed in old.values():
            before.update(marshal.loads(packed))
        return before, found

    def _put(self, path: str, version: str | None) -> None:
        self._changed = True
        if old := self.versions.pop(path, None):
            self.fingerprint -= items.weight(path, old)
        if version:
            self.versions[path] = version
            self.fingerprint += items.weight(path, version)
        if path in self.signatures and not (version or "").endswith(self.signatures[path][0]):
            del self.signatures[path]

    def _read(self, source: str, path: str, status: Stat) -> str:
        mode, size = status[:2]
        if stat.S_ISDIR(mode):
            return items.Item(items.FOLDER, path, items.folder_mode(mode)).version()
        if stat.S_ISLNK(mode):
            return items.Item(items.SYMLINK, path, target=os.readlink(source)).version()
        if size >= delta.SMALLEST:
            self.signatures[path] = delta.sign(source, size)
            digest = self.signatures[path][0]
        else:
            digest = items.file_digest(source)
        return items.Item(items.FILE, path, stat.S_IMODE(mode), digest=digest).version()


def check_sizes(files: Iterable[tuple[str, Stat]]) -> None:
    for path, status in files:
        if status[1] > LARGEST_FILE:
            raise UsageError(
                f"{path} is {format_size(status[1])}, and sync takes files of up to "
                f"{format_size(LARGEST_FILE)}",
                "List it in [sync] exclude. Put data in a bucket or on a disk, or use onepod push.",
            )
