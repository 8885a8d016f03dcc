"""Joins this machine's terminal to a shell on one host."""

from __future__ import annotations

import contextlib
import os
import select
import termios
import tty
from collections.abc import Iterator

from onepod.hosts.session import Session
from onepod.link.failures import check
from onepod.model.errors import UsageError
from onepod.protocol import messages as m, ops
from onepod.protocol.call import Call, Reply
from onepod.protocol.channel import write_all

_RESIZE_SECONDS = 0.1


def shell(session: Session, worker: int) -> int:
    """Returns the shell's exit code."""
    if not os.isatty(0):
        raise UsageError("a shell needs a terminal as its input", "To run a script, use exec.")
    size = _size()
    args: m.Terminal = {
        **session.users_command("shell"),
        "term": os.environ.get("TERM", ""),
        "size": size,
    }
    with session.link.call(ops.TERMINAL, args, [worker]) as call:
        reply = next(iter(call))  # until the shell speaks, Ctrl-C is this machine's
        with _raw():
            while not reply.done:
                write_all(1, reply.data)
                reply, size = _next_reply(call, size)
    check([reply])
    return reply.result["code"]


def _next_reply(
    call: Call[m.Ended, m.Empty, m.Resize], size: tuple[int, int]
) -> tuple[Reply[m.Ended], tuple[int, int]]:
    """Passes on keys and new sizes while it waits."""
    while True:
        if (now := _size()) != size:
            size = now
            call.send({"size": size})
        if reply := call.receive(_RESIZE_SECONDS, wake=0):
            return reply, size
        if select.select([0], [], [], 0)[0]:
            if not (keys := os.read(0, 1 << 16)):
                raise KeyboardInterrupt  # the terminal is gone
            call.send({}, keys)


def _size() -> tuple[int, int]:
    columns, rows = os.get_terminal_size(0)
    return columns or 80, rows or 24


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # which keeps what was typed ahead
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
