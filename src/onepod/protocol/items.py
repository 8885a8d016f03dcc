"""How files travel: batches of items, each batch with one block of data.

["d", path, mode]                 a folder
["l", path, target]               a symbolic link
["x", path]                       a deletion
["f", path, mode, parts, digest]  a file; while digest is None, the next item continues it

A part is a count of bytes from the batch's data, or [path, digest, offset, count] for bytes of a
file that the receiver has (all of it if count is None). What a path holds is summed up in a short
string, its version.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import zlib
from typing import Any, Callable, Iterable, Iterator, List, Union

from onepod.protocol.wire import PIECE, Json

Item = List[Any]
Part = Union[bytes, List[Any]]  # before packing: the bytes themselves, or where to copy them from
_ITEMS_PER_BATCH = 2000
_SAMPLE = 4096


def new_hash(data: bytes = b"") -> hashlib._Hash:
    return hashlib.sha256(data)


def digest_of(hashed: hashlib._Hash) -> str:
    return hashed.hexdigest()[:32]


def file_digest(path: str) -> str:
    hashed = new_hash()
    for piece in read_pieces(path):
        hashed.update(piece)
    return digest_of(hashed)


def read_pieces(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(PIECE):
            yield piece


def folder_mode(mode: int) -> int:
    """A folder has to stay writable for its files to arrive."""
    return stat.S_IMODE(mode) | stat.S_IRWXU


def version_of(item: Item) -> str:
    if item[0] == "l":
        return f"l:{item[2]}"
    return f"d:{item[2]:o}" if item[0] == "d" else f"f:{item[2]:o}:{item[4]}"


def weight(path: str, version: str) -> int:
    """Summed over a tree, this gives a fingerprint that one change updates in constant time."""
    text = f"{path}\0{version}".encode("utf-8", "surrogatepass")
    return int.from_bytes(new_hash(text).digest()[:16], "big")


class Packer:
    """Gathers items into batches and sends each as it fills."""

    def __init__(self, send: Callable[[Json, bytes], None]) -> None:
        self.files = 0
        self._send = send
        self._items: list[Item] = []
        self._data: list[bytes] = []
        self._size = 0

    def add(self, item: Item) -> None:
        self.files += item[0] == "l"
        self._items.append(item)
        if self._size >= PIECE or len(self._items) >= _ITEMS_PER_BATCH:
            self.flush()

    def add_file(
        self, path: str, mode: int, parts: Iterable[Part], digest: Callable[[], str] | None = None
    ) -> Item:
        """Without `digest`, it is taken from the parts, so it is true to what was sent."""
        hashed = new_hash()
        item: Item = ["f", path, stat.S_IMODE(mode), [], None]
        for part in parts:
            if self._size >= PIECE:
                self.add(item)
                item = [*item[:3], [], None]
            if isinstance(part, bytes):
                hashed.update(part)
                self._data.append(part)
                self._size += len(part)
            item[3].append(len(part) if isinstance(part, bytes) else part)
        item[4] = digest() if digest else digest_of(hashed)
        self.files += 1
        self.add(item)
        return item

    def add_tree(self, source: str, path: str) -> None:
        """Adds a file or folder under the name `path`. Links are sent as links."""
        mode = os.lstat(source).st_mode
        if stat.S_ISLNK(mode):
            self.add(["l", path, os.readlink(source)])
        elif stat.S_ISREG(mode):
            self.add_file(path, mode, read_pieces(source))
        elif stat.S_ISDIR(mode):
            if path:
                self.add(["d", path, folder_mode(mode)])
            for name in sorted(os.listdir(source)):
                with contextlib.suppress(FileNotFoundError):  # a running job may delete files
                    self.add_tree(os.path.join(source, name), f"{path}/{name}" if path else name)

    def flush(self, end: bool = False, **more: object) -> None:
        data = b"".join(self._data)
        packed = len(data) > 512 and _compresses(data)
        head = {"items": self._items, "packed": packed, "end": end, **more}
        self._items, self._data, self._size = [], [], 0
        self._send(head, zlib.compress(data, 1) if packed else data)


def _compresses(data: bytes) -> bool:
    sample = data[:_SAMPLE] + data[len(data) // 2 :][:_SAMPLE]
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)
