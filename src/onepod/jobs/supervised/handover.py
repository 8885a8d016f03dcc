"""A job on its way into a running supervisor's table, over that one's socket."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from typing import NamedTuple

from onepod.base import sockets


class Handover(NamedTuple):
    folder: str  # the job's
    lock: int  # the descriptor of its lock, whose holder supervises it
    environ: dict[str, str]  # that of the command which started it, with the job's secrets

    def send(self, path: str) -> bool:
        """Whether the supervisor has taken it."""
        with contextlib.suppress(OSError), contextlib.closing(sockets.connect(path)) as sock:
            sockets.send_descriptors(sock, [self.lock])
            sock.sendall(json.dumps([self.folder, self.environ]).encode() + b"\n")
            return bool(sock.recv(1))
        return False

    @classmethod
    def receive(cls, sock: socket.socket) -> Handover:
        [lock] = sockets.receive_descriptors(sock)
        try:
            with sock.makefile("rb") as file:
                folder, environ = json.loads(file.readline())
        except BaseException:
            os.close(lock)
            raise
        return cls(folder, lock, environ)
