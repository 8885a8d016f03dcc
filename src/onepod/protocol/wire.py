"""The wire format, the same on every hop from the command line to the farthest host.

A connection carries many channels, one per request. A frame is a fixed header, a JSON head and raw
data; relays pass both on unread. Each channel has its own window in each direction, so a slow
reader holds up one request and no other, and nothing buffers without limit.
"""

from __future__ import annotations

import json
import struct
from typing import Any, Dict, Mapping, NamedTuple

from onepod.protocol import messages as m

Json = Dict[str, Any]  # for JSON that is not ours

# Raised by any change that a client of the last release would misread. A request without it is 1.
PROTOCOL = 1

OPEN = 0  # down: a new request, for the workers that its head lists
DATA = 1  # either way; `worker` is the sender going up and the receiver going down
DONE = 2  # up: one worker's last frame, with a result or an error
CREDIT = 3  # either way: `worker` more bytes may be sent
CANCEL = 4  # down: stop, and say DONE
DROP = 5  # down: nobody is listening any more
ROUTE = 6  # down, first on a connection between hosts: the pod's hosts and key

LINK = -1  # as a worker: the link process on the user's machine
EVERYONE = -2  # as a worker: all that the request went to

WINDOW = 2 << 20  # as wide as OpenSSH's own
PIECE = 256 << 10  # the most data to put in one frame
_LARGEST = 256 << 20
_HEADER = struct.Struct("!BIiII")
_parse = json.JSONDecoder().raw_decode


class Frame(NamedTuple):
    kind: int
    worker: int = EVERYONE
    head: bytes = b""
    data: bytes = b""

    @property
    def cost(self) -> int:
        """What the frame takes of a window: about the memory that holding it needs."""
        return 200 + len(self.head) + len(self.data)


def encode(head: Mapping[str, object]) -> bytes:
    # ASCII escapes let file names that are not UTF-8 through.
    return json.dumps(head).encode()


def decode(head: bytes) -> Any:
    """The reader knows which of `messages` it is."""
    return _parse(head.decode())[0] if head else {}


def pack(channel: int, frame: Frame) -> bytes:
    header = _HEADER.pack(frame.kind, channel, frame.worker, len(frame.head), len(frame.data))
    return b"".join((header, frame.head, frame.data))


def failure(worker: int, kind: str, message: str) -> Frame:
    error: m.Error = {"error": kind, "message": message}
    return Frame(DONE, worker, encode(error))


class Decoder:
    """Turns bytes, however they are cut, back into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[tuple[int, Frame]]:
        buffer = self._buffer
        buffer += chunk
        frames = []
        start = 0
        with memoryview(buffer) as view:
            while len(view) - start >= _HEADER.size:
                kind, channel, worker, head_size, data_size = _HEADER.unpack_from(view, start)
                if kind > ROUTE or head_size + data_size > _LARGEST:
                    raise ConnectionError("the other end does not speak onepod's protocol")
                head = start + _HEADER.size
                data = head + head_size
                if data + data_size > len(view):
                    break
                start = data + data_size
                frame = Frame(kind, worker, bytes(view[head:data]), bytes(view[data:start]))
                frames.append((channel, frame))
        del buffer[:start]
        return frames
