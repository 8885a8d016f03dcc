"""Joins an SSH session to the host's agent, and starts that agent if it is not running.

The session's own stdin and stdout are handed to the agent, so no bytes pass through this process.
It loads next to nothing: a small process is quick to start, to fork and to replace.
"""

from __future__ import annotations

import fcntl
import gc
import os
import time

from onepod.base import sockets

_LOG_BYTES = 1 << 20
_RESTART_SECONDS = 1.0


def main(version: str, pod: str, worker: int) -> None:
    folder = os.path.expanduser(f"~/.onepod/pods/{pod}-{worker}")
    os.makedirs(folder, 0o700, exist_ok=True)
    agent = reach(folder, version, worker)
    sockets.send_descriptors(agent, [0, 1])
    os.write(1, b"\nonepod:ready\n")
    # sshd closes the session's stdin when its command exits, so something small stays behind
    # until the agent hangs up.
    os.dup2(agent.fileno(), 0)
    os.execvp("cat", ["cat"])


def reach(folder: str, version: str, worker: int) -> sockets.Socket:
    path = os.path.join(folder, f"{version}.sock")
    lock = os.open(os.path.join(folder, "start.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        agent = sockets.connect(path)
    except OSError:
        _start(sockets.listen_bare(path).detach(), folder, version, worker)
        agent = sockets.connect(path)
    os.close(lock)
    return agent


def _start(listener: int, folder: str, version: str, worker: int) -> None:
    if child := os.fork():
        os.close(listener)
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork():
            return
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.path.join(folder, "agent.log")
        grown = os.path.exists(log) and os.path.getsize(log) > _LOG_BYTES
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if grown else 0)
        os.dup2(os.open(log, flags, 0o600), 1)
        os.dup2(1, 2)
        os.closerange(3, listener)
        os.closerange(listener + 1, 256)
        os.chdir("/")
        if not _fork_until_it_ends_well(folder):
            return
        gc.disable()  # there is nothing to collect while modules load

        from onepod.agent.daemon import run

        gc.freeze()
        gc.enable()
        run(listener, folder, version, worker)
    except BaseException:
        import traceback

        traceback.print_exc()
    finally:
        os._exit(0)


def _fork_until_it_ends_well(folder: str) -> bool:
    """True in each child. A pod that is to delete itself needs an agent, with nobody connected."""
    while child := os.fork():
        began = time.monotonic()
        if not os.waitpid(child, 0)[1] or not os.path.isdir(folder):
            return False
        time.sleep(max(0.0, began + _RESTART_SECONDS - time.monotonic()))
    return True
