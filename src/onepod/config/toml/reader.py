"""Typed access to a parsed file: forgiving about spelling, and exact about where a mistake is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from onepod.config.text import read_cached
from onepod.config.toml.node import Node, Packed
from onepod.config.toml.variables import Variables, fold, is_name
from onepod.model.errors import UsageError, did_you_mean

T = TypeVar("T")
Table = dict[str, "Value"]

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0", ""), False
)


def read_document(path: str, variables: Mapping[str, str] | None = None, name: str = "") -> Value:
    """A file's top table. Its [vars] and `variables` fill each string as it is read."""
    name = name or path

    def packed(text: str) -> Packed:
        from onepod.config.toml.parser import parse

        return parse(text, name).pack()

    return document_of(Node.unpack(read_cached(path, name, packed)), variables, name)


def document_of(top: Node, variables: Mapping[str, str] | None, name: str) -> Value:
    defaults: dict[str, Node] = {}
    document = Value(top, "", Variables(name, defaults, variables or {}))
    if table := document.entries(fold).get("vars"):
        for key, value in table.entries(fold).items():
            if not is_name(key):
                raise value.error(f"{key!r} cannot name a variable", "Use letters, digits and _.")
            defaults[key] = value.scalar()
    document.variables.refuse_unused(top)
    return document


def parse_boolean(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _BOOLEANS:
        raise UsageError(f"expected true or false, found {value!r}", did_you_mean(word, _BOOLEANS))
    return _BOOLEANS[word]


def match_key(key: str, keys: Sequence[str]) -> str:
    """The one of `keys` that is meant, in any letter case, singular or plural; else `key`."""
    key = fold(key)
    return next((k for k in (key, key + "s", key.removesuffix("s")) if k in keys), key)


class Value:
    """One value of a file, with its line and its dotted name."""

    __slots__ = ("name", "node", "variables")

    def __init__(self, node: Node, name: str, variables: Variables) -> None:
        self.node = node
        self.name = name
        self.variables = variables

    @property
    def is_table(self) -> bool:
        return isinstance(self.node.value, dict)

    def error(self, message: str, *hints: str) -> UsageError:
        return UsageError(f"{self.variables.file}:{self.node.line}: {message}", *hints)

    def check(self, function: Callable[[Any], T], argument: object) -> T:
        """function(argument), with this value's line and name added to a UsageError."""
        try:
            return function(argument)
        except UsageError as error:
            raise self.error(f"{self.name}: {error.message}", *error.hints) from None

    def scalar(self) -> Node:
        if isinstance(self.node.value, (dict, list)):
            raise self._wrong("one value")
        return self.node

    def exact_text(self) -> str:
        """A string with its variables filled, or a number or a boolean as it was written."""
        text = self.variables.fill(self.scalar().text, self.node.line)
        if "\0" in text:
            raise self.error(f"{self.name} holds a NUL character", "Remove it.")
        for name, secret in self.variables.secrets.items():
            if secret in text and secret not in self.node.text and not self._takes_secrets():
                raise self.error(
                    f"{self.name} would store the secret {{{{{name}}}}}",
                    "Use it in [env]. If it is no credential, give the variable another name.",
                )
        return text

    def text(self) -> str:
        """Text without the spaces around it."""
        if isinstance(self.node.value, bool):
            raise self._wrong("text in quotes")
        return self.exact_text().strip()

    def boolean(self) -> bool:
        return self.check(parse_boolean, self.exact_text())

    def choice(self, *choices: str) -> str:
        text = self.text()
        for choice in choices:
            if fold(text) == fold(choice):
                return choice
        raise self.error(
            f"{self.name} must be {' or '.join(choices)}, not {text!r}", did_you_mean(text, choices)
        )

    def condition(self) -> bool:
        """true, false, "A == B" or "A != B". A variable's value is never read as an operator."""
        source, line = self.scalar().text, self.node.line
        operators = [op for op in ("==", "!=") for _ in range(source.count(op))]
        words = source.lower().split()
        forms = 'Write "{{name}}" for true or false, "{{name}} == value" or "{{name}} != value".'
        if len(operators) > 1 or "===" in source or {"and", "or", "&&", "||"} & set(words):
            raise self.error(f"{self.name} takes one comparison", forms)
        if not operators:
            text = self.exact_text().strip()
            if text.lower() not in _BOOLEANS:
                raise self.error(f"{self.name} is {text!r}, which is neither true nor false", forms)
            return _BOOLEANS[text.lower()]
        if "{{" not in source:
            raise self.error(f"{self.name} compares no variable", forms)
        left, right = (
            self.variables.fill(side.strip().strip("'\""), line).strip().lower()
            for side in source.split(operators[0])
        )
        return (left == right) == (operators[0] == "==")

    def items(self) -> list[Value]:
        """A list's items. One value counts as a list of one."""
        if not isinstance(self.node.value, list):
            return [self]
        return [Value(node, self.name, self.variables) for node in self.node.value]

    def active_items(self) -> list[Value]:
        """A list of text, less empty items and { value = "...", when = "..." } that are off."""
        active = []
        for item in self.items():
            if item.is_table:
                table = item.table("value", "when", required=["value"])
                if "when" in table and not table["when"].condition():
                    continue
                active += table["value"].items()
            else:
                active.append(item)
        return [item for item in active if item.text()]

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.active_items())

    def entries(self, spell: Callable[[str], str] = str) -> Table:
        """A table whose keys the user chooses, each as `spell` gives it."""
        if not self.is_table:
            raise self._wrong("a table")
        entries: Table = {}
        for written, node in self.node.value.items():
            key = spell(written)
            value = Value(node, f"{self.name}.{key}" if self.name else key, self.variables)
            if key in entries:
                value.node = value._merged(entries[key].node, node)
            entries[key] = value
        return entries

    def table(
        self, *keys: str, required: Sequence[str] = (), homes: Mapping[str, Sequence[str]] = {}
    ) -> Table:
        """A table with known keys. `homes` has other tables' keys, to place one that strayed."""
        table = self.entries(lambda key: match_key(key, keys))
        for key, value in table.items():
            if key not in keys:
                home = next((h for h, ks in homes.items() if match_key(key, ks) in ks), "")
                kind = "key" if value.node.origin == "value" else "table"
                raise value.error(
                    f"unknown {kind} {key!r}" + (f" in {self.name}" if self.name else ""),
                    f"It belongs under {home}." if home else did_you_mean(key, keys),
                    f"The choices here are {', '.join(keys)}.",
                )
        for key in required:
            if key not in table:
                raise self.error(f"{self.name} needs {key}", f'Add {key} = "...".')
        return table

    def _takes_secrets(self) -> bool:
        return self.name.removeprefix("test.").partition(".")[0] in ("env", "setup", "run")

    def _merged(self, first: Node, second: Node) -> Node:
        """[Setup] and [[setup.repo]] are one table. Any other clash is a duplicate."""
        origins = {first.origin, second.origin}
        if isinstance(first.value, list) and isinstance(second.value, list):
            if origins == {"header"}:
                tables = sorted(first.value + second.value, key=lambda node: node.line)
                return Node(tables, first.line, origin="header")
        elif (
            isinstance(first.value, dict)
            and isinstance(second.value, dict)
            and "value" not in origins
            and origins != {"header"}
        ):
            merged = dict(first.value)
            for key, node in second.value.items():
                child = Value(node, f"{self.name}.{key}", self.variables)
                merged[key] = child._merged(merged[key], node) if key in merged else node
            return Node(merged, first.line, origin="header" if "header" in origins else "implied")
        earlier, later = sorted((first, second), key=lambda node: node.line)
        raise Value(later, self.name, self.variables).error(
            f"{self.name} is given twice", f"It is also on line {earlier.line}. Keep one."
        )

    def _wrong(self, wanted: str) -> UsageError:
        kinds = {dict: "a table", list: "a list", str: "text", bool: self.node.text}
        found = kinds.get(type(self.node.value), "a number")
        hint = ""
        if wanted == "a table":
            hint = f"Write [{self.name}] on a line of its own, with key = value lines under it."
        return self.error(f"{self.name} must be {wanted}, not {found}", hint)
