"""The user's lines and Ctrl-C, behind one descriptor that can be waited for beside the hosts."""

from __future__ import annotations

import contextlib
import os
import sys
import termios
from collections import deque

from onepod.base.threads import spawn


class Keyboard:
    def __init__(self) -> None:
        self.is_terminal = os.isatty(0) and os.isatty(1)
        self.lines: deque[str | None] = deque()  # None is the end of input
        self.is_reading = False
        self.wake, self._waker = os.pipe()
        self._modes = termios.tcgetattr(0) if self.is_terminal else None

    def ask(self, prompt: str) -> None:
        """A line arrives later. A read cannot be called off, so one that is under way goes on."""
        if self.is_reading and self.is_terminal:
            import readline

            print(f"\r\x1b[K{prompt}{readline.get_line_buffer()}", end="", flush=True)
        elif not self.is_reading and not self.lines:
            self.is_reading = True
            spawn(self._read, prompt)

    def leave_prompt(self) -> None:
        """Makes room for other text."""
        if self.is_reading and self.is_terminal:
            print("\r\x1b[K", end="", flush=True)

    def ring(self) -> None:
        os.write(self._waker, b".")

    def restore(self) -> None:
        if self.is_reading and self._modes:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._modes)

    def _read(self, prompt: str) -> None:
        line = None
        with contextlib.suppress(EOFError, OSError, ValueError):
            if self.is_terminal:
                import readline  # noqa: F401  # gives input() editing and history

                line = input(prompt)
            else:  # unbuffered: Python cannot exit while a thread holds the lock of sys.stdin
                with open(0, "rb", buffering=0, closefd=False) as file:
                    line = os.fsdecode(data).rstrip("\r\n") if (data := file.readline()) else None
        if line is None and self.is_terminal:
            print(file=sys.stderr)
        self.lines.append(line)
        self.is_reading = False
        self.ring()
