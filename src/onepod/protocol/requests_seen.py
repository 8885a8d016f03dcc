"""Remembers requests by id, so that a retry never runs beside, or after, its first attempt."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Any

from onepod.protocol import messages as m
from onepod.protocol.channel import Channel
from onepod.protocol.request import DETACHED_SECONDS, REPLAY_BYTES, Failure, OnceRequest, Request

_OUTPUT_SECONDS = 120
_FILE_BYTES = 1 << 20


class RequestsSeen:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "requests")
        self._requests: dict[str, Request] = {}
        self._finished: dict[str, OnceRequest] = {}  # those that still hold output, oldest first
        self._finished_bytes = 0
        self._lock = threading.Lock()

    def admit(
        self, worker: int, head: m.Open, channel: Channel, once: bool
    ) -> Request[Any, Any, Any] | None:
        """The request to run, or None if this was a retry that took over an earlier attempt."""
        with self._lock:
            earlier = self._requests.get(head.get("id", ""))
            if earlier and earlier.attempt >= head["attempt"]:
                raise Failure("cancelled", "a later attempt has taken over")
            if not isinstance(earlier, OnceRequest):
                if once and "id" in head:
                    is_risky = head["attempt"] > 0 and not head["args"].get("repeatable")
                    self._write_down(head["id"], refuse_known=is_risky)
                request = (OnceRequest if once else Request)(worker, head, channel)
                if request.id:
                    self._requests[request.id] = request
                if earlier:
                    earlier.channel.end()
                return request
        earlier.resume(head, channel)
        return None

    def close(self, request: Request) -> None:
        with self._lock:
            if not isinstance(request, OnceRequest):
                if self._requests.get(request.id) is request:
                    del self._requests[request.id]
            elif request.id:
                self._finished[request.id] = request
                self._finished_bytes += request.kept_bytes
                while self._finished_bytes > REPLAY_BYTES:
                    self._forget_output(next(iter(self._finished.values())))

    def sweep(self) -> None:
        now = time.monotonic()
        with self._lock:
            for old in list(self._finished.values()):
                if now - old.finished_at > _OUTPUT_SECONDS:
                    self._forget_output(old)
            for request in list(self._requests.values()):
                finished = request.finished_at if isinstance(request, OnceRequest) else 0
                if finished and now - finished > DETACHED_SECONDS:
                    del self._requests[request.id]

    def _write_down(self, request_id: str, refuse_known: bool) -> None:
        """The ids are also on disk, so that a restarted agent knows what its predecessor began."""
        line = f"{request_id}\n".encode()
        for path in (self._path, self._path + ".old") if refuse_known else ():
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as earlier:
                if line in earlier.read():
                    raise Failure("unknown", "the command was started, but its outcome is lost")
        # A full disk must not stop the command that would empty it.
        with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
            file.write(line)
            if file.tell() > _FILE_BYTES:
                os.replace(self._path, self._path + ".old")

    def _forget_output(self, request: OnceRequest) -> None:
        self._finished_bytes -= request.kept_bytes
        del self._finished[request.id]
        request.forget_output()
