"""Where a cell's output goes."""

from __future__ import annotations

import os
import sys

from onepod.protocol import kernel, messages as m


class Screen:
    """This process's own streams. A notebook has a subclass."""

    is_rich = False

    def begin(self) -> None:
        """The cell has reached the hosts."""

    def write(self, stream: int, text: str) -> None:
        file = sys.stdout if stream == 1 else sys.stderr
        file.write(text)
        file.flush()

    def display(self, how: str, text: str, bundle: m.Bundle | None) -> None:
        if text:
            self.write(1, f"{text if sys.stdout.isatty() else kernel.plain(text)}\n")

    def error(self, error: m.Raised) -> None:
        text = "\n".join(error["lines"]).rstrip() + "\n"
        self.write(2, text if os.isatty(2) else kernel.plain(text))

    def ask(self, prompt: str, is_hidden: bool) -> str | None:
        """None if there is no more input."""
        from getpass import getpass

        try:
            return getpass(prompt) if is_hidden and os.isatty(0) else input(prompt)
        except EOFError:
            return None
