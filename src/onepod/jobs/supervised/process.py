"""Becomes a pod's supervisor, or hands a job to the one that it has."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
from typing import NamedTuple

from onepod import background
from onepod.base import sockets
from onepod.base.polling import polls
from onepod.model.realm import Realm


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


def main(realm: Realm, folder: str) -> None:
    """`folder` is a supervised job's. A pod's name stands for its idle_timeout and deadline."""
    pod, lock, job = folder, background.own_lock, None
    if os.path.isabs(folder):
        pod, job = os.path.basename(os.path.dirname(folder)), Handover(folder, lock, {**os.environ})
        os.makedirs(os.path.dirname(stem := realm.supervisor_stem(pod)), exist_ok=True)
        for _ in polls(most=0.2):
            if held := background.try_lock(stem):
                background.sign(lock := held.fileno())
                break
            background.send_signal(stem, signal.SIGCONT)  # in case it has been stopped
            if job.send(stem + ".sock"):
                return
    from onepod.jobs.supervised.supervisor import Supervisor

    Supervisor(realm, pod, lock).serve(job)
