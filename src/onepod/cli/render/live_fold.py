"""On a terminal, shows a line that several hosts print at once only once, as `[0-15] ...`.

Nothing waits. The first host's line is shown at once, and its label is redrawn as others follow.
So only lines that are still on the screen, and whose height is certain, can be folded.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

from onepod.cli.render.output import Labeller
from onepod.model.workers import GREETING, format_workers

_AT_ONCE = 2.0  # seconds of silence after which what is on the screen is left alone
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_GREETING = re.compile(GREETING)
_client = 0


class _Row:
    def __init__(self, worker: int, line: bytes) -> None:
        self.workers, self.line = {worker}, line
        self.label = b"[%d] " % worker
        self.visible = _COLOUR.sub("", line.decode(errors="replace"))
        self.height = 0  # as it is on the screen

    def measure(self, columns: int) -> int | None:
        """None if terminals may differ about it."""
        if self.visible.isascii() and self.visible.isprintable():
            return -(-(len(self.label) + len(self.visible)) // columns)
        text = self.visible.replace("\t", " " * 8)
        widest = len(self.label) + 2 * len(text) - len(text.encode("ascii", "ignore"))
        return 1 if text.isprintable() and widest < columns else None


class FoldingLabeller(Labeller):
    """For when stdout and stderr are one terminal."""

    def __init__(
        self,
        write: Callable[[int, bytes], None] | None = None,
        size: Callable[[], os.terminal_size] = lambda: _size(2),
    ) -> None:
        super().__init__(True, write)
        self._screens = {1: 1, 2: 1}
        self._size, self._last_size = size, size()
        self._rows: list[_Row] = []  # the last on the screen
        self._last_time = 0.0

    def end_line(self, stream: int) -> None:
        self._rows.clear()
        super().end_line(stream)

    def _show(self, source: tuple[int, int], text: bytes) -> None:
        size, now = self._size(), time.monotonic()
        if size != self._last_size or now > self._last_time + _AT_ONCE:
            self._rows.clear()
        self._last_size, self._last_time = size, now
        is_whole = text.endswith(b"\n") and b"\r" not in text and source not in self._begun
        if is_whole and not self._cursor and size.columns and text.count(b"\n") < size.lines:
            self._write(source[1], self._fold(source[0], text[:-1].split(b"\n"), size))
        else:
            self._rows.clear()
            super()._show(source, text)

    def _fold(self, worker: int, lines: list[bytes], size: os.terminal_size) -> bytes:
        """A line joins only a row below the worker's last, so each worker's order is kept."""
        rows = self._rows
        at = next((n + 1 for n in reversed(range(len(rows))) if worker in rows[n].workers), 0)
        changed = len(rows)
        for printed in lines:
            line, is_greeting = _GREETING.subn(b"*", printed)
            at = max(at - is_greeting, 0)
            at = next((n for n in range(at, len(rows)) if rows[n].line == line), len(rows))
            if at == len(rows):
                rows.append(_Row(worker, line))
            else:
                rows[at].workers.add(worker)
                rows[at].label = f"[{format_workers(rows[at].workers)}] ".encode()
                changed = min(changed, at)
            at += 1
        drawn = rows[changed:]
        up = sum(row.height for row in drawn)
        for row in drawn:
            row.height = row.measure(size.columns) or size.lines
        room = size.lines - 1
        self._rows = []
        for row in reversed(rows):
            if (room := room - row.height) < 0:
                break
            self._rows.insert(0, row)
        text = b"".join(row.label + row.line + b"\n" for row in drawn)
        # Not "erase below", which at the top of tmux's screen copies it into the history.
        return b"\x1b[A\x1b[2K" * up + text


def stand_in_for(client: int) -> None:
    """The terminal is that process's, and not this one's."""
    global _client
    _client = client


def is_in_front(descriptor: int) -> bool:
    if not _client:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    with open(f"/proc/{_client}/stat", "rb", buffering=0) as file:
        group, _, terminal, front = file.read().rpartition(b")")[2].split()[2:6]
    return group == front and int(terminal) == os.fstat(descriptor).st_rdev


def _size(descriptor: int) -> os.terminal_size:
    """Nothing, while another program has the terminal and may write there too."""
    try:
        if is_in_front(descriptor):
            return os.get_terminal_size(descriptor)
    except OSError:
        pass
    return os.terminal_size((0, 0))
