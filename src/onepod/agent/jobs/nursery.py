"""Makes keepers by forking, which takes a millisecond where a new Python takes twenty.

The agent has threads and so cannot fork safely. This process has none.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import sys

from onepod.agent import sockets
from onepod.agent.jobs.keeper import Keeper

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Reads descriptors from stdin: the keeper's listener, the claim on the chips, its order."""
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    while descriptors := sockets.receive_descriptors(agent):
        if os.fork() == 0:
            try:
                agent.close()
                os.setsid()
                if prctl:
                    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                _keep(*descriptors)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(listener: int, chips: int, orders: int) -> None:
    with open(orders, "rb") as file:
        order = json.loads(file.read())
    Keeper(socket.socket(fileno=listener), chips, order).run()
