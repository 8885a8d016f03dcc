"""A shell on a pseudo-terminal. The caller sends keys and new sizes, and gets the screen."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import select
import signal
import struct
import subprocess
import termios
from typing import IO, Sequence

from onepod.agent.host import Host
from onepod.base.threads import spawn
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure, Request

_TERMINFO = ("~/.terminfo", "/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo")
_COMMON_TERM = "xterm-256color"
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP)


@ops.TERMINAL.handler
def terminal(host: Host, request: Request[m.Terminal, m.Empty, m.Resize]) -> m.Ended:
    args = request.args
    environment = host.environment(args, TERM=_known_term(args["term"]))
    folder = host.work_folder(args["work"])
    # Not a login shell: /etc/profile would take the project's environment off PATH.
    argv = [environment.get("SHELL") or "bash", "-i"]
    if "image" in args:
        from onepod.agent import container

        args["command"] = ["bash", "-i"]
        argv, _ = container.wrap(host, args, environment, terminal=True)
    near, far = os.openpty()
    with open(near, "r+b", buffering=0) as screen:
        try:
            _resize(screen, args["size"])
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=environment,
                stdin=far,
                stdout=far,
                stderr=far,
                start_new_session=True,
                preexec_fn=_take_terminal,
            )
        finally:
            os.close(far)
        os.set_blocking(near, False)
        spawn(_type, request, screen)
        _show(request, screen, process)
    code = process.wait()  # if it still ran, closing its terminal has hung it up
    return {"code": code if code >= 0 else 128 - code}


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in _KEYBOARD_SIGNALS:  # whatever started the agent may have ignored them
        signal.signal(number, signal.SIG_DFL)


def _show(
    request: Request[m.Empty, m.Empty], screen: IO[bytes], process: subprocess.Popen[bytes]
) -> None:
    reads_left = 16  # after the exit, since a program in the background may go on printing
    while reads_left and not request.cancelled.is_set():
        exited = process.poll() is not None
        reads_left -= exited
        if _ready(screen, select.POLLIN, 10 if exited else 100):
            try:
                data = os.read(screen.fileno(), 1 << 16)
            except BlockingIOError:
                continue
            except OSError:  # how Linux says that the other side has closed
                return
            if not data:
                return
            request.send({}, data)


def _type(request: Request[m.Empty, m.Empty, m.Resize], screen: IO[bytes]) -> None:
    with contextlib.suppress(Failure, OSError, ValueError):  # the last: the screen is closed
        while True:
            head, data = request.receive()
            if "size" in head:
                _resize(screen, head["size"])
            while data:
                if _ready(screen, select.POLLOUT, 100):
                    data = data[screen.write(data) or 0 :]


def _ready(screen: IO[bytes], event: int, milliseconds: int) -> bool:
    poller = select.poll()
    poller.register(screen, event)
    return bool(poller.poll(milliseconds))


def _resize(screen: IO[bytes], size: Sequence[int]) -> None:
    columns, rows = size
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def _known_term(name: str) -> str:
    """A terminal that is newer than the host's image would leave editors unable to draw."""
    patterns = (f"{os.path.expanduser(folder)}/*/{glob.escape(name)}" for folder in _TERMINFO)
    return name if name and any(map(glob.glob, patterns)) else _COMMON_TERM
