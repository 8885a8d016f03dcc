"""Parses TOML 1.1 into nodes that keep their line and their spelling.

tomllib gives no lines, reads 3.10 as 3.1, and takes longer to import than a warm command can
spare. The tests hold this parser to tomllib's answers.
"""

from __future__ import annotations

from typing import Any, Literal

from onepod.config.toml.scanner import Scanner
from onepod.model.errors import UsageError

# How a table or a list came to be, which decides what may add to it later.
Origin = Literal["value", "header", "implied", "dotted"]
_MAX_DEPTH = 50


class Node:
    """A str, bool, int, float, list[Node] or dict[str, Node]. `text` is a scalar as written."""

    __slots__ = ("line", "origin", "text", "value")

    def __init__(self, value: Any, line: int, text: str = "", origin: Origin = "value") -> None:
        self.value = value
        self.line = line
        self.text = text
        self.origin = origin


def parse(text: str, name: str) -> Node:
    """The top table. Errors start with NAME:LINE."""
    return _Parser(text, name).document()


class _Parser(Scanner):
    def document(self) -> Node:
        top = table = Node({}, 1, origin="header")
        self.skip_lines()
        while self.peek():
            if self.take("["):
                table = self._header(top)
            else:
                self._pair(table, 0)
            self.skip_blanks()
            if self.peek() not in ("", "\n"):
                raise self.expected(
                    "the end of the line", 'Text goes in quotes, and a list is ["a", "b"].'
                )
            self.skip_lines()
        return top

    def _header(self, table: Node) -> Node:
        many = self.take("[")
        *parents, last = self._path(0)
        if not self.take("]]" if many else "]"):
            raise self.expected("]]" if many else "]")
        for key in parents:
            table = table.value.setdefault(key, Node({}, self.line, origin="implied"))
            if table.origin == "value":
                raise self._twice(key, table)
            if isinstance(table.value, list):
                table = table.value[-1]
        node: Node = table.value.setdefault(
            last, Node([] if many else {}, self.line, "", "implied")
        )
        if many and isinstance(node.value, list) and node.origin != "value":
            node.origin = "header"
            entry = Node({}, self.line, origin="header")
            node.value.append(entry)
            return entry
        if many or node.origin != "implied":
            raise self._twice(f"[{'.'.join([*parents, last])}]", node)
        node.origin, node.line = "header", self.line
        return node

    def _pair(self, table: Node, depth: int) -> None:
        *parents, last = self._path(depth)
        if not self.take("="):
            raise self.expected("= after the key", "A setting is key = value.")
        for key in parents:
            table = table.value.setdefault(key, Node({}, self.line, origin="dotted"))
            if table.origin not in ("dotted", "implied"):
                raise self._twice(key, table)
        if last in table.value:
            raise self._twice(last, table.value[last])
        self.skip_blanks()
        table.value[last] = self._value(depth + len(parents))

    def _path(self, depth: int) -> list[str]:
        path = self.key()
        if depth + len(path) > _MAX_DEPTH:
            raise self.error("this is nested too deeply")
        return path

    def _value(self, depth: int) -> Node:
        line = self.line
        if depth > _MAX_DEPTH:
            raise self.error("this is nested too deeply")
        if self.peek() in ('"', "'"):
            text = self.string()
            return Node(text, line, text)
        if self.take("{{"):
            raise self.error("a variable needs quotes", 'Write "{{name}}", also for a number.')
        if self.take("["):
            return self._items(Node([], line), "]", depth + 1)
        if self.take("{"):
            return self._items(Node({}, line), "}", depth + 1)
        value, text = self.word()
        return Node(value, line, text)

    def _items(self, node: Node, closer: str, depth: int) -> Node:
        self.skip_lines()
        while not self.take(closer):
            if not self.peek():
                raise self.error(f"the closing {closer} is missing", line=node.line)
            if closer == "]":
                node.value.append(self._value(depth))
            else:
                self._pair(node, depth)
            line = self.line
            self.skip_lines()
            if self.take(","):
                self.skip_lines()
            elif self.peek() != closer:
                if self.line == line:
                    raise self.expected(f"a comma or {closer}")
                raise self.error(f"a comma or the closing {closer} is missing", line=line)
        return node

    def _twice(self, what: str, first: Node) -> UsageError:
        return self.error(f"{what} is given twice", f"It is also on line {first.line}. Keep one.")
