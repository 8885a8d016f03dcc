"""What the kernel on a host and its agent say to each other.

The agent sends lines of JSON. The kernel sends JSON too, each after a header.
"""

from __future__ import annotations

import re
import struct

from onepod.protocol import messages as m, wire

SOCKET = "kernel.sock"  # in the job's record
BUSY = "cell"  # there too: locked while a cell runs, and touched as it ends
ASK_LENGTH = b"?"  # to the job monitor, which answers with the length of the log
HEADER = struct.Struct("!QI?")  # an event's offset in the log, its size, and whether it is the last
LARGEST = 64 << 20  # bytes of a call's arguments, and of its result on each host


def pack(offset: int, message: m.CellEvent | m.KernelAnswer, is_last: bool = False) -> bytes:
    data = wire.encode(message)
    return HEADER.pack(offset, len(data), is_last) + data


def plain(text: str) -> str:
    """Without colours."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)
