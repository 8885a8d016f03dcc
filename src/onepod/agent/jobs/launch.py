"""The agent's side of handing a job to the keeper."""

from __future__ import annotations

import os
import socket
import subprocess
import threading
from importlib import import_module
from typing import IO

from onepod.base import python_command, sockets
from onepod.protocol import messages as m, wire
from onepod.protocol.channel import write_all

_lock = threading.Lock()
_keeper: tuple[subprocess.Popen[bytes], socket.socket] | None = None


def prepare() -> socket.socket:
    """The socket to the keeper, which is started if it is not running."""
    global _keeper
    with _lock:
        if _keeper is None or _keeper[0].poll() is not None:
            ours, theirs = socket.socketpair()
            with theirs:
                # Importing it here caches its bytecode, which it cannot do safely itself.
                module = import_module("onepod.agent.jobs.keeper")
                python, *arguments = python_command(module.__name__)
                argv = [python, "-B", *arguments]
                process = subprocess.Popen(argv, stdin=theirs.fileno(), start_new_session=True)
                _keeper = (process, ours)
        return _keeper[1]


def launch(listener: socket.socket, chips: IO[bytes], order: m.KeeperOrder) -> None:
    """The order holds secrets, so it goes through a pipe and never to disk."""
    reader, writer = os.pipe()
    try:
        try:
            sockets.send_descriptors(prepare(), [listener.fileno(), chips.fileno(), reader])
        finally:
            os.close(reader)
        write_all(writer, wire.encode(order))
    finally:
        os.close(writer)
