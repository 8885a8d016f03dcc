"""Keeps the values of secrets out of a command's output."""

from __future__ import annotations

import os
from typing import Iterable

MASK = b"***"
# Masking anything shorter would garble output, and show the value by doing so.
_SHORTEST = 4


class Redactor:
    """Masks values in one stream, also where a value is cut between two reads."""

    def __init__(self, values: Iterable[str]) -> None:
        encoded = {os.fsencode(value.strip()) for value in values}
        self._values = sorted((v for v in encoded if len(v) >= _SHORTEST), key=len, reverse=True)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What may be shown now. An empty `data` ends the stream."""
        if not self._values:
            return data
        text = self._held + data
        cut = self._safe_end(text) if data else len(text)
        text, self._held = text[:cut], text[cut:]
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def _safe_end(self, text: bytes) -> int:
        """The last place to cut that is inside no value, whole or begun."""
        cut = len(text)
        moved = True
        while moved:
            moved = False
            for value in self._values:
                start = text.find(value[:1], max(0, cut - len(value) + 1), cut)
                while start >= 0 and not value.startswith(text[start : start + len(value)]):
                    start = text.find(value[:1], start + 1, cut)
                if start >= 0:
                    cut, moved = start, True
        return cut
