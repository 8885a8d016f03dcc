"""A parsed value that keeps its line and its spelling."""

from __future__ import annotations

from typing import Any, Literal

# How a table or a list came to be, which decides what may add to it later.
Origin = Literal["value", "header", "implied", "dotted"]
Packed = tuple[Any, int, str, Origin]  # a Node as plain data, for the cache


class Node:
    """A str, bool, int, float, list[Node] or dict[str, Node]. `text` is a scalar as written."""

    __slots__ = ("line", "origin", "text", "value")

    def __init__(self, value: Any, line: int, text: str = "", origin: Origin = "value") -> None:
        self.value = value
        self.line = line
        self.text = text
        self.origin = origin

    def pack(self) -> Packed:
        return _each(Node.pack, self.value), self.line, self.text, self.origin

    @staticmethod
    def unpack(packed: Packed) -> Node:
        return Node(_each(Node.unpack, packed[0]), *packed[1:])


def _each(convert: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: convert(child) for key, child in value.items()}
    return list(map(convert, value)) if isinstance(value, list) else value
