"""A job's output, on a host, in a supervisor's folder or in a bucket. Format 1.

A log is a run of records, each a header and its bytes, cut into pieces between records. A header
ends with the length. On a host and in a bucket it has only the stream (1 or 2) before that.
"""

from __future__ import annotations

import os
import struct
from bisect import bisect
from typing import Iterator, NamedTuple, Sequence

from onepod.base.disk import write_file
from onepod.protocol.verdict import own_output

APART = 1 << 40  # the offsets of pieces that are named by number: more than one can hold
_RECORD_BYTES = 1 << 16
_READ_BYTES = 1 << 18


class Chunk(NamedTuple):
    head: tuple[int, ...]  # the header, without the length
    data: bytes
    end: int  # the offset to read from next
    gap: int  # how many bytes before it were rotated away


class Pieces:
    """Where a log is kept."""

    header = struct.Struct("!BI")
    joins = True  # records in a row with the same head are read as one
    last = 1  # how many pieces `tail` reads

    def starts(self) -> Sequence[int]:
        """The offset of each piece, in order."""
        raise NotImplementedError

    def read(self, start: int, at: int, size: int) -> bytes:
        """A range of one piece. FileNotFoundError means that `starts` no longer has it."""
        raise NotImplementedError


class Folder(Pieces):
    """A host's files, log.OFFSET. Only the newest are kept."""

    prefix, unit = "log.", 1  # a name's number times the unit is its offset
    file_bytes, kept = 64 << 20, 16

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def starts(self) -> list[int]:
        names = (name for name in os.listdir(self._folder) if name.startswith(self.prefix))
        numbers = filter(str.isdigit, (name[len(self.prefix) :] for name in names))
        return sorted(int(number) * self.unit for number in numbers)

    def read(self, start: int, at: int, size: int) -> bytes:
        with open(self.path(start), "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, at)

    def path(self, start: int) -> str:
        return f"{self._folder}/{self.prefix}{start // self.unit}"


class Writer:
    """Goes on in the piece at `start`, from the offset `end`. What follows that is dropped."""

    def __init__(self, files: Folder, start: int = 0, end: int = 0) -> None:
        self.files, self._start, self.end = files, start, end
        self._descriptor = os.open(files.path(start), os.O_WRONLY | os.O_CREAT, 0o600)
        os.ftruncate(self._descriptor, end - start)

    def append(self, head: Sequence[int], data: bytes) -> None:
        """Whole or not at all, since half a record would spoil all later ones."""
        if self.end - self._start >= self.files.file_bytes:
            self._rotate()
        record, at, written = pack(head, data, self.files.header), self.end - self._start, 0
        try:
            while written < len(record):
                written += os.pwrite(self._descriptor, record[written:], at + written)
        except OSError:
            os.ftruncate(self._descriptor, at)
            raise
        self.end += written

    def close(self) -> None:
        os.close(self._descriptor)

    def opening(self) -> bytes:
        """The records with which a new piece begins."""
        return b""

    def _rotate(self) -> None:
        files, opening = self.files, self.opening()
        start = self.end + -self.end % files.unit
        write_file(files.path(start), opening)
        descriptor = os.open(files.path(start), os.O_WRONLY)
        self.close()
        self._descriptor, self._start, self.end = descriptor, start, start + len(opening)
        for old in files.starts()[: -files.kept]:
            os.unlink(files.path(old))


class HostWriter(Writer):
    dropped = 0  # bytes that did not fit on the disk

    def write(self, stream: int, data: bytes) -> None:
        """Never fails: a full disk costs output, not the job."""
        for at in range(0, len(data), _RECORD_BYTES):
            try:
                self.append((stream,), part := data[at : at + _RECORD_BYTES])
            except OSError:
                self.dropped += len(part)


def pack(head: Sequence[int], data: bytes, header: struct.Struct = Pieces.header) -> bytes:
    return header.pack(*head, len(data)) + data


def read(pieces: Pieces, offset: int = 0) -> Iterator[Chunk]:
    """The whole records from `offset` on, at least all that were there when it began."""
    size = _READ_BYTES
    while starts := pieces.starts():
        position = max(offset, starts[0])
        number = bisect(starts, position) - 1
        try:
            block = pieces.read(starts[number], position - starts[number], size)
        except FileNotFoundError:
            continue
        yield from (chunks := _parse(pieces, block, position, gap=position - offset))
        if len(block) == size:  # with no chunk, a record is larger than the block
            offset, size = (chunks[-1].end, size) if chunks else (offset, size * 4)
        elif number + 1 < len(starts):
            offset = starts[number + 1]
        else:
            return


def last_output(pieces: Pieces, has_crashed: bool) -> bytes:
    return own_output(tail(pieces, 2), has_crashed) or own_output(tail(pieces, 1), has_crashed)


def tail(pieces: Pieces, stream: int, size: int = 1 << 16) -> bytes:
    """The last bytes of one stream in the newest pieces."""
    last = b""
    for chunk in read(pieces, min(pieces.starts()[-pieces.last :], default=0)):
        if chunk.head == (stream,):
            last = (last + chunk.data)[-size:]
    return last


def _parse(pieces: Pieces, block: bytes, offset: int, gap: int) -> list[Chunk]:
    runs: list[tuple[tuple[int, ...], list[bytes], int]] = []
    at, unpack, width, joins = 0, pieces.header.unpack_from, pieces.header.size, pieces.joins
    while at + width <= len(block):
        fields = unpack(block, at)
        head, size = fields[:-1], fields[-1]
        at += width + size
        if at > len(block):
            break
        parts = runs.pop()[1] if joins and runs and runs[-1][0] == head else []
        parts.append(block[at - size : at])
        runs.append((head, parts, offset + at))
    return [
        Chunk(head, b"".join(parts), end, 0 if n else gap)
        for n, (head, parts, end) in enumerate(runs)
    ]
