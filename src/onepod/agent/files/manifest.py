"""Which files sync put in a work folder. On disk it is a journal, one line of JSON per sync.

Losing it loses no file: sync then sends everything again and deletes nothing.
"""

from __future__ import annotations

import json
import os
import stat
from typing import List, Mapping, NamedTuple

from onepod.base import disk
from onepod.protocol.items import weight

_FORMAT = b'{"format": 1}\n'
Mark = List[int]


class Entry(NamedTuple):
    version: str
    mark: Mark  # what lstat said, to tell whether anything else has changed the file


def mark_of(status: os.stat_result) -> Mark:
    if stat.S_ISDIR(status.st_mode):
        return [stat.S_IFDIR]
    return [status.st_mode, status.st_size, status.st_mtime_ns]


class Manifest:
    def __init__(self, path: str) -> None:
        self.entries: dict[str, Entry] = {}
        self.fingerprint = 0
        self._path = path
        self._written = 0  # entries in the journal
        self._size = 0  # of the journal, as far as it is whole
        try:
            with open(path, "rb") as file:
                if file.readline() == _FORMAT:
                    self._size = len(_FORMAT)
                    while (line := file.readline()).endswith(b"\n"):
                        self._apply({p: e and Entry(*e) for p, e in json.loads(line).items()})
                        self._size += len(line)
        except (FileNotFoundError, ValueError):
            pass  # a torn last line is of a sync that moved no file yet

    def is_current(self) -> bool:
        """False if another agent has written since."""
        try:
            return self._size == os.stat(self._path).st_size
        except FileNotFoundError:
            return not self._size

    def update(self, changes: Mapping[str, Entry | None]) -> None:
        if not changes:
            return
        if not self._size or not self.is_current() or self._written > 2 * len(self.entries) + 1000:
            journal = _FORMAT + _line(self.entries)
            disk.write_file(self._path, journal)
            self._size, self._written = len(journal), len(self.entries)
        line = _line(changes)
        with open(self._path, "ab") as file:
            file.write(line)
        self._size += len(line)
        self._apply(changes)

    def _apply(self, changes: Mapping[str, Entry | None]) -> None:
        self._written += len(changes)
        for path, entry in changes.items():
            if old := self.entries.pop(path, None):
                self.fingerprint -= weight(path, old.version)
            if entry:
                self.entries[path] = entry
                self.fingerprint += weight(path, entry.version)


def _line(changes: Mapping[str, Entry | None]) -> bytes:
    return json.dumps(changes).encode() + b"\n"
