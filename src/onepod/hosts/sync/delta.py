"""Sends only what changed in a large file, with no round trip.

The index remembers each block of the last version by its hash and its first bytes. After an edit
that shifts the rest, searching for those first bytes finds the blocks again. This does the work of
rsync's rolling checksum, which would be far too slow in Python.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from onepod.protocol import messages as m
from onepod.protocol.items import digest_of, new_hash

SMALLEST = 256 << 10
_HASH, _PROBE = 16, 32
_LOOK_AHEAD = 8

# The file's digest and size, the block size, and each block's hash and first bytes.
Signature = tuple[str, int, int, list[bytes]]


def sign(path: str, size: int) -> Signature:
    block_size = max(32 << 10, size // 2048)
    whole = new_hash()
    blocks = []
    with open(path, "rb") as file:
        while block := file.read(block_size):
            whole.update(block)
            blocks.append(_hash(block) + block[:_PROBE])
        return digest_of(whole), file.tell(), block_size, blocks


class Delta:
    """The parts that make `source` out of the version of `path` that `old` describes."""

    def __init__(self, source: str, path: str, old: Signature) -> None:
        self._source = source
        self._path = path
        self._old_digest, self._old_size, self._block_size, self._blocks = old
        self._whole = new_hash()

    def digest(self) -> str:
        """Of what the parts add up to, even if the file changed while it was read."""
        return digest_of(self._whole)

    def parts(self) -> Iterator[bytes | m.Borrowed]:
        numbers = {block[:_HASH]: number for number, block in enumerate(self._blocks)}
        position = expected = 0
        with open(self._source, "rb", buffering=0) as file:
            descriptor = file.fileno()
            growth = os.fstat(descriptor).st_size - self._old_size
            while block := os.pread(descriptor, self._block_size, position):
                number = numbers.get(_hash(block))
                if number is None:
                    block = block[: self._distance_to_known(descriptor, position, expected, growth)]
                    yield block
                else:
                    yield self._path, self._old_digest, number * self._block_size, len(block)
                    expected = number + 1
                self._whole.update(block)
                position += len(block)

    def _distance_to_known(self, descriptor: int, position: int, expected: int, growth: int) -> int:
        size = self._block_size
        window = os.pread(descriptor, size + _PROBE, position)
        # Either the edit is small, or what follows it is as far from the end as it was before.
        from_end = max(0, (position - growth) // size + 1)
        nearest = size
        for block in (*self._blocks[expected:][:_LOOK_AHEAD], *self._blocks[from_end:][:1]):
            at = window.find(block[_HASH:], 1)
            if (
                0 < at < nearest
                and _hash(os.pread(descriptor, size, position + at)) == block[:_HASH]
            ):
                nearest = at
        return nearest


def _hash(block: bytes) -> bytes:
    return new_hash(block).digest()[:_HASH]
