"""A file that keeps one value of plain data under one key. Losing it only costs time."""

from __future__ import annotations

import marshal
import os
import zlib
from typing import Any

from onepod.base import disk


def load_cache(path: str | None, key: object) -> Any:
    """What was saved under the key, or None if the file is missing, damaged or for another key."""
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            checksum, body = file.read(4), file.read()
        # marshal trusts its input, so damage has to be caught first.
        if checksum != _checksum(body):
            return None
        saved_key, value = marshal.loads(body)
    except (OSError, ValueError, EOFError, TypeError):
        return None
    return value if saved_key == key else None


def save_cache(path: str, key: Any, value: Any) -> None:
    """Does nothing if the file cannot be written."""
    body = marshal.dumps((key, value))
    try:
        for folder in (os.path.dirname(os.path.dirname(path)), os.path.dirname(path)):
            os.makedirs(folder, 0o700, exist_ok=True)  # the mode is for the last part only
        disk.remove(path)  # ext4 waits for the disk before one file takes the place of another
        disk.write_file(path, _checksum(body) + body)
    except OSError:
        return


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "big")
