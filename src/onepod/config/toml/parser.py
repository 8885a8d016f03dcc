"""Parses TOML 1.1 with tomlkit, which keeps how each value was spelt.

It keeps no lines, so its parser is asked for one statement at a time, and each is filed with its
line. Those methods are private: pyproject.toml bounds the version.
"""

from __future__ import annotations

import re

from tomlkit import exceptions, items
from tomlkit.parser import Parser

from onepod.config.toml.node import Node
from onepod.model.errors import UsageError

# Outside strings: comments, the blanks that come with pasted text, and True or FALSE as a value.
_LOOSE = re.compile(
    r'''("""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\\n])*"|'[^'\n]*')'''
    r"|#[^\n]*|[\xa0\ufeff]|(?<![\w.-])((?i:true|false))(?![\w-]|[^\S\n]*[=.])",
    re.DOTALL,
)
# The first pattern found in a line that does not parse gives the hint.
_HINTS = {
    "[\u201c\u201d\u201e\u2018\u2019\xab\xbb]": 'Replace the curly quotes with straight ones (").',
    r"^\s*```": "This is a Markdown code fence. Remove the lines that start with ```.",
    r"=\s*\[?\s*\{\{": 'A variable needs quotes. Write "{{name}}", also for a number.',
    r"\\": "For a backslash, write \\\\ or put the string in single quotes.",
    "[=,\"']": 'Write text as "text", a list as ["a", "b"], and yes or no as true or false.',
    "": "A line is key = value, a [table] or a # comment.",
}


def parse(text: str, name: str) -> Node:
    """The top table. Errors start with NAME:LINE."""
    text = _LOOSE.sub(lambda found: found[1] or (found[2] or " ").lower(), text)
    return _Parser(text, name).document()


class _Parser(Parser):
    def __init__(self, text: str, name: str) -> None:
        super().__init__(text + "\n")
        self._text, self._name = text, name
        self._lines: dict[int, int] = {}  # by a value's id
        self._open: list[int] = []  # where the values begin that are being parsed

    def document(self) -> Node:
        top = table = Node({}, 1, origin="header")
        try:
            while not self.end():
                statement = self._parse_item()
                if statement is None:
                    table = self._header(top)
                elif statement[0] is not None:
                    self._pair(table, statement[0], statement[1])
        except exceptions.TOMLKitError as error:
            raise self._explained(error) from None
        return top

    def _line(self, at: int) -> int:
        return self._text.count("\n", 0, at) + 1

    def _parse_value(self) -> items.Item:
        self._open.append(self._idx)
        item = super()._parse_value()
        self._lines[id(item)] = self._line(self._open.pop())
        return item

    def _header(self, table: Node) -> Node:
        line, many = self._line(self._idx), self._text.startswith("[[", self._idx)
        self.inc_n(1 + many)
        *parents, last = (part.key for part in self._parse_key())
        self.consume("]", min=1 + many, max=1 + many)
        self._parse_comment_trail()
        for key in parents:
            table = table.value.setdefault(key, Node({}, line, origin="implied"))
            if table.origin == "value":
                raise self._twice(key, table, line)
            if isinstance(table.value, list):
                table = table.value[-1]
        node: Node = table.value.setdefault(last, Node([] if many else {}, line, "", "implied"))
        if many and isinstance(node.value, list) and node.origin != "value":
            node.origin = "header"
            node.value.append(entry := Node({}, line, origin="header"))
            return entry
        if many or node.origin != "implied":
            raise self._twice(f"[{'.'.join([*parents, last])}]", node, line)
        node.origin, node.line = "header", line
        return node

    def _pair(self, table: Node, path: items.Key, item: items.Item) -> None:
        if isinstance(item, items.Table):  # what tomlkit makes of a dotted key in { }
            return self._pairs(table, item, path)
        node = self._node(item)
        *parents, last = (part.key for part in path)
        for key in parents:
            table = table.value.setdefault(key, Node({}, node.line, origin="dotted"))
            if table.origin not in ("dotted", "implied"):
                raise self._twice(key, table, node.line)
        if table.value.setdefault(last, node) is not node:
            raise self._twice(last, table.value[last], node.line)

    def _pairs(self, table: Node, item: items.AbstractTable, path: items.Key | None = None) -> None:
        for key, child in item.value.body:
            if key is not None:
                self._pair(table, key if path is None else path.concat(key), child)

    def _node(self, item: items.Item) -> Node:
        node = Node({}, self._lines[id(item)])
        if isinstance(item, items.InlineTable):
            self._pairs(node, item)
        elif isinstance(item, items.Array):
            node.value = [self._node(item.item(index)) for index in range(len(item))]
        elif isinstance(item, (items.Bool, items.Integer, items.Float)):
            node.value, node.text = item.unwrap(), item.as_string()
        else:  # a date or a time stays text
            node.value = node.text = item.unwrap() if isinstance(item, str) else item.as_string()
        return node

    def _twice(self, what: str, first: Node, line: int) -> UsageError:
        hint = f"It is also on line {first.line}. Keep one."
        return UsageError(f"{self._name}:{line}: {what} is given twice", hint)

    def _explained(self, error: exceptions.TOMLKitError) -> UsageError:
        # The text is not shown: it may be a token that someone pasted under [env].
        what, at = re.sub(r' at line \d+ col \d+$|(?<=Invalid key) ".*', "", str(error)), self._idx
        first = self._text[self._open[-1] :][:1] if self._open else ""
        if "levels deep" in what:
            what = "this is nested too deeply"
        elif isinstance(error, exceptions.EmptyKeyError) and not first:
            what = "expected a key"
        elif first in ('"', "'"):
            if self.end() or self._current == "\n":
                what, at = "this string is not closed", self._open[-1]
        elif first in ("[", "{") and isinstance(error, exceptions.ParseError):
            what = f"a comma or the closing {']' if first == '[' else '}'} is missing"
            at = len(self._text[:at].rstrip())
        elif self._open and first != "{":
            what = "this value needs quotes" if first.strip() else "a value is missing"
        line = self._line(at)
        source = self._text.split("\n")[line - 1]
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, source))
        return UsageError(f"{self._name}:{line}: {what[:1].lower()}{what[1:]}", hint)
