"""One host's output of a job on disk. Format 1.

The log is a run of records: one byte for the stream (1 or 2), four for the length (big-endian),
then the bytes. It is cut into files named log.OFFSET, where OFFSET is the place of the file's first
byte in the whole log. Only the newest files are kept.
"""

from __future__ import annotations

import contextlib
import os
import struct
from typing import Iterator, NamedTuple

FILE_BYTES = 64 << 20
FILES_KEPT = 16
_RECORD_BYTES = 1 << 16
_READ_BYTES = 1 << 18
_HEADER = struct.Struct("!BI")


class Chunk(NamedTuple):
    stream: int
    data: bytes
    end: int  # the offset to read from next
    gap: int  # how many bytes before it were rotated away


class LogWriter:
    def __init__(self, folder: str, file_bytes: int = FILE_BYTES, kept: int = FILES_KEPT) -> None:
        self.dropped = 0  # bytes that did not fit on the disk
        self._folder = folder
        self._file_bytes = file_bytes
        self._kept = kept
        self._start = 0
        self._size = 0
        self._descriptor = self._open(0)

    @property
    def is_empty(self) -> bool:
        return not (self._start or self._size)

    def write(self, stream: int, data: bytes) -> None:
        """Never fails: a full disk costs output, not the job."""
        for at in range(0, len(data), _RECORD_BYTES):
            piece = data[at : at + _RECORD_BYTES]
            record = _HEADER.pack(stream, len(piece)) + piece
            try:
                if self._size >= self._file_bytes:
                    self._rotate()
                written = os.pwrite(self._descriptor, record, self._size)
            except OSError:
                written = 0
            if written == len(record):
                self._size += written
            else:
                self.dropped += len(piece)
                with contextlib.suppress(OSError):
                    os.ftruncate(self._descriptor, self._size)

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self, start: int) -> int:
        return os.open(_path(self._folder, start), os.O_WRONLY | os.O_CREAT, 0o600)

    def _rotate(self) -> None:
        descriptor = self._open(self._start + self._size)
        self.close()
        self._descriptor, self._start, self._size = descriptor, self._start + self._size, 0
        for start in _starts(self._folder)[: -self._kept]:
            os.unlink(_path(self._folder, start))


def read(folder: str, offset: int) -> Iterator[Chunk]:
    """The whole records from `offset` on, at least all that were there when it began."""
    while starts := _starts(folder):
        position = max(offset, starts[0])
        start = max(start for start in starts if start <= position)
        try:
            with open(_path(folder, start), "rb", buffering=0) as file:
                block = os.pread(file.fileno(), _READ_BYTES, position - start)
        except FileNotFoundError:
            continue
        chunks = _parse(block, position, gap=position - offset)
        yield from chunks
        if not chunks or (len(block) < _READ_BYTES and start == starts[-1]):
            return
        offset = chunks[-1].end


def last_output(folder: str) -> bytes:
    return tail(folder, 2) or tail(folder, 1)


def tail(folder: str, stream: int, size: int = 1 << 16) -> bytes:
    """The last bytes of one stream in the newest file."""
    last = b""
    for chunk in read(folder, max(_starts(folder), default=0)):
        if chunk.stream == stream:
            last = (last + chunk.data)[-size:]
    return last


def _parse(block: bytes, offset: int, gap: int) -> list[Chunk]:
    runs: list[tuple[int, list[bytes], int]] = []
    at = 0
    while at + _HEADER.size <= len(block):
        stream, size = _HEADER.unpack_from(block, at)
        at += _HEADER.size + size
        if at > len(block):
            break
        pieces = runs.pop()[1] if runs and runs[-1][0] == stream else []
        pieces.append(block[at - size : at])
        runs.append((stream, pieces, offset + at))
    return [
        Chunk(stream, b"".join(pieces), end, 0 if n else gap)
        for n, (stream, pieces, end) in enumerate(runs)
    ]


def _starts(folder: str) -> list[int]:
    return sorted(int(name[4:]) for name in os.listdir(folder) if name.startswith("log."))


def _path(folder: str, start: int) -> str:
    return f"{folder}/log.{start}"
