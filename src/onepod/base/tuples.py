"""`typing.NamedTuple` for the modules that a warm command loads.

The standard one compiles every field's annotation, which is a tenth of the time that imports take.
"""

from __future__ import annotations

from collections import namedtuple

__all__ = ["NamedTuple"]
TYPE_CHECKING = False


class _Maker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        declared = super().__new__(cls, name, (), body)
        if not bases:
            return declared
        fields = declared.__annotations__
        defaults = [body[field] for field in fields if field in body]
        made = namedtuple(name, fields, defaults=defaults)  # type: ignore[misc]
        for key in body.keys() - fields.keys():
            setattr(made, key, body[key])
        return made


if TYPE_CHECKING:
    from typing import Any, NamedTuple
else:
    NamedTuple = _Maker("NamedTuple", (), {})
