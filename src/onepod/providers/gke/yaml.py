"""Writes JSON data as YAML. Text that a reader could take for anything else is quoted."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./-]*")
_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def dump(document: Mapping[str, object]) -> str:
    return "\n".join(("---", *_lines(document)))


def _lines(value: object) -> Iterator[str]:
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            if isinstance(item, (Mapping, list)) and item:
                yield f"{_scalar(key)}:"
                yield from ("  " * isinstance(item, Mapping) + line for line in _lines(item))
            else:
                yield f"{_scalar(key)}: {_scalar(item)}"
    elif isinstance(value, list) and value:
        for item in value:
            yield from (("  " if n else "- ") + line for n, line in enumerate(_lines(item)))
    else:
        yield _scalar(value)


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _WORDS:
        return value
    # YAML has no surrogate pairs, which is how JSON would escape an emoji.
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    return character if character.isprintable() else f"\\U{ord(character):08x}"
