"""Shows hosts' output: live, labelled by worker, and with no two lines mixed.

Bytes pass through as they are. A line is held until it is whole, unless it has a carriage return:
that is a progress bar, and is shown as it comes.
"""

from __future__ import annotations

import os
import select
from collections.abc import Callable

LONGEST_LINE = 1 << 20  # beyond this a line is shown in pieces


class Labeller:
    def __init__(self, labelled: bool, write: Callable[[int, bytes], None] | None = None) -> None:
        self._labelled = labelled
        self._write = write or _write
        self._held: dict[tuple[int, int], bytes] = {}
        self._begun: set[tuple[int, int]] = set()  # lines that are partly shown
        self._screens = {1: 1, 2: 1 if write is None and _same_file(1, 2) else 2}
        self._cursor: dict[int, tuple[int, int]] = {}  # by screen: whose line it is in
        self._redraws = write is None and os.isatty(2)

    def write(self, worker: int, stream: int, data: bytes) -> None:
        source = (worker, stream)
        if not self._labelled:
            self._write(stream, data)
            self._move_cursor(source, data)
            return
        text = self._held.pop(source, b"") + data
        end = text.rfind(b"\n") + 1
        is_bar = text.find(b"\r", end) >= 0 or (not end and source in self._begun)
        if is_bar or len(text) - end > LONGEST_LINE:
            end = len(text) - text.endswith(b"\r")  # which may be half of a CRLF
        if text[end:]:
            self._held[source] = text[end:]
        if end:
            self._show(source, text[:end])

    def end_line(self, stream: int) -> None:
        """Makes room for other text."""
        if source := self._cursor.pop(self._screens[stream], None):
            self._write(source[1] if self._labelled else stream, b"\n")

    def finish(self) -> None:
        held, self._held = self._held, {}
        for source, text in sorted(held.items()):
            self._show(source, text + b"\n")
        if self._labelled:
            self.end_line(1)
            self.end_line(2)

    def _show(self, source: tuple[int, int], text: bytes) -> None:
        label = b"[%d] " % source[0]
        screen = self._screens[source[1]]
        start = b""
        if self._cursor.get(screen) != source:
            if source in self._begun and text.startswith((b"\n", b"\r\n")):
                self._begun.discard(source)  # that line was ended for it
                text = text.partition(b"\n")[2]
                if not text:
                    return
            redraw = text.startswith(b"\r") and not text.startswith(b"\r\n")
            if screen in self._cursor:  # on a terminal, hosts' bars take turns on one line
                start = (
                    b"\r\x1b[K"
                    if redraw and self._redraws and screen == self._screens[2]
                    else b"\n"
                )
            start += b"" if redraw else label
        shown = text[:-1].replace(b"\n", b"\n" + label) + text[-1:]
        if b"\r" in shown:
            shown = shown.replace(b"\r", b"\r" + label).replace(b"\r" + label + b"\n", b"\r\n")
        self._write(source[1], start + shown)
        self._move_cursor(source, text)

    def _move_cursor(self, source: tuple[int, int], text: bytes) -> None:
        if text.endswith(b"\n"):
            self._cursor.pop(self._screens[source[1]], None)
            self._begun.discard(source)
        else:
            self._cursor[self._screens[source[1]]] = source
            self._begun.add(source)


def _same_file(first: int, second: int) -> bool:
    return os.path.samestat(os.fstat(first), os.fstat(second))


def _write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # another program left the descriptor non-blocking
            select.select([], [descriptor], [])
