"""A supervised job's output on this machine, in the order in which it came. Format 1.

A record is a header (attempt, worker, stream, the offset that it reached in the host's own log,
length) and its bytes. Because offset and bytes are one write, a supervisor that was killed knows
exactly where to go on from. Files are named output.N, and only the newest are kept; each begins
with an empty record for every worker, so that the last alone gives all offsets.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from onepod.protocol import log

NOTE = 0  # as a stream: the supervisor's own words


class _Files(log.Folder):
    header, joins = struct.Struct("!IIBQI"), False
    prefix, unit, kept = "output.", log.APART, 64


class Record(NamedTuple):
    attempt: int
    worker: int
    stream: int
    offset: int  # 0 if it came from a bucket, which does not tell
    data: bytes


class Writer(log.Writer):
    def __init__(self, folder: str) -> None:
        self._offsets: dict[tuple[int, int], int] = {}
        start = end = max((files := _Files(folder)).starts(), default=0)
        for chunk in log.read(files, start):
            end = chunk.end
            self._remember(*chunk.head)
        super().__init__(files, start, end)

    def offsets(self, attempt: int) -> dict[int, int]:
        return {worker: at for (n, worker), at in self._offsets.items() if n == attempt}

    def write(self, record: Record) -> None:
        self.append(record[:4], record.data)
        self._remember(*record[:4])

    def opening(self) -> bytes:
        heads = ((*key, 1, at) for key, at in self._offsets.items())
        return b"".join(log.pack(head, b"", _Files.header) for head in heads)

    def _remember(self, attempt: int, worker: int, stream: int, offset: int) -> None:
        if stream != NOTE:
            self._offsets[attempt, worker] = offset


class Reader:
    def __init__(self, folder: str) -> None:
        self._files, self._offset = _Files(folder), 0

    def new_records(self) -> Iterator[Record]:
        for head, data, end, gap in log.read(self._files, self._offset):
            if gap:
                yield Record(0, 0, NOTE, 0, b"The log passed its size limit: older lines are gone.")
            self._offset = end
            if data:
                yield Record._make((*head, data))


def only_new(folder: str, write: Callable[[Record], None]) -> Callable[[Record], None]:
    """A `write` for output that is read from its start. It leaves out what the folder holds."""

    @cache  # reading all of the log can wait until there is something to write
    def held() -> Counter[tuple[int, int]]:
        sizes = Counter[tuple[int, int]]()
        for record in Reader(folder).new_records():
            sizes[record[:2]] += len(record.data) if record.stream != NOTE else 0
        return sizes

    def write_new(record: Record) -> None:
        skip = held()[record[:2]]
        held()[record[:2]] = max(0, skip - len(record.data))
        if skip < len(record.data) or (skip == len(record.data) and record.offset):
            write(record._replace(data=record.data[skip:]))

    return write_new


def whole_sizes(folder: str, known: Mapping[str, int]) -> dict[str, int]:
    """How much of each file is whole records, which never changes. `known` is an earlier answer."""
    numbers = (start // log.APART for start in _Files(folder).starts())
    sizes = {number: known.get(f"output.{number}", 0) for number in numbers}
    reached = max((number * log.APART + size for number, size in sizes.items() if size), default=0)
    sizes.update(divmod(chunk.end, log.APART) for chunk in log.read(_Files(folder), reached))
    return {f"output.{number}": size for number, size in sizes.items()}
