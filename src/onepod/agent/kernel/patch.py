"""Gives the functions and objects that exist the code of a module's new version."""

from __future__ import annotations

import contextlib
import enum
import gc
import inspect
from types import CellType, CodeType, FunctionType
from typing import Any, Iterator, Mapping
from weakref import WeakSet

_REFUSAL = "{} was made from code that has since been changed or removed. Make it again."


def functions_of(variables: dict[str, Any]) -> list[FunctionType]:
    """All that a module has made, wherever they are held: in a closure, or by `jax.jit`."""
    gc.unfreeze()
    found = (each for each in gc.get_referrers(variables) if isinstance(each, FunctionType))
    return [function for function in found if function.__globals__ is variables]


class Functions:
    """A module's. Finding them takes a walk over every object, so that is seldom repeated."""

    def __init__(self) -> None:
        self._spec: object = None
        self._known: WeakSet[FunctionType] | None = None
        self._successors: dict[CodeType, CodeType | None] = {}  # of all earlier versions

    def swap_code(self, variables: dict[str, Any], old: CodeType, new: CodeType) -> None:
        """One with no successor that fits it raises from now on."""
        latest = dict(_successors(old, new))
        earlier = {was: now and latest.get(now, now) for was, now in self._successors.items()}
        self._successors = {**earlier, **latest}
        spec = variables.get("__spec__")  # which is new if a cell has reloaded the module
        if (
            self._known is None
            or spec is not self._spec
            or any(map(_is_new_closure, latest.items()))
        ):
            self._known, self._spec = WeakSet(functions_of(variables)), spec
        for function in self._known:
            if (code := function.__code__) in self._successors:
                function.__code__ = self._successors[code] or _refusal(code)

    def forget(self) -> None:
        self._known = None


def _is_new_closure(pair: tuple[CodeType, CodeType | None]) -> bool:
    """Only closures come into being after the import. One that has merely moved can wait."""
    old, new = pair
    is_closure = old.co_flags & inspect.CO_NESTED and not old.co_name.endswith("comp>")
    return bool(is_closure) and (new is None or _text(old) != _text(new))


def copy_defaults(old: list[FunctionType], new: list[FunctionType]) -> None:
    """A closure's defaults are its own."""
    donors = {id(f.__code__): f for f in new if "<locals>" not in f.__qualname__}
    for function in old:
        if donor := donors.get(id(function.__code__)):
            function.__defaults__ = donor.__defaults__
            function.__kwdefaults__ = donor.__kwdefaults__


def move_instances(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """And subclasses, to the classes that have replaced theirs."""
    classes = {
        id(old): after[name]
        for name, old in before.items()
        if isinstance(old, type) and isinstance(after.get(name), type) and after[name] is not old
        if old.__module__ == after["__name__"] and not issubclass(old, enum.Enum)
    }
    replaced = [old for old in before.values() if id(old) in classes]
    users = gc.get_referrers(*replaced) if replaced else []
    for each in [*users, *(child for old in replaced for child in type.__subclasses__(old))]:
        with contextlib.suppress(TypeError):  # its slots have changed
            if id(type(each)) in classes:
                object.__setattr__(each, "__class__", classes[id(type(each))])
            elif type(each) is CellType:  # such as the one that super() reads
                each.cell_contents = classes[id(each.cell_contents)]
            elif isinstance(each, type) and id(each) not in classes:
                each.__bases__ = tuple(classes.get(id(base), base) for base in each.__bases__)


def _successors(old: CodeType, new: CodeType | None) -> Iterator[tuple[CodeType, CodeType | None]]:
    """For all that is defined in `old`. Namesakes are paired by their text, else by their order."""
    before, after = _inside(old), _inside(new) if new else []
    for code in before:
        was, now = ([c for c in codes if c.co_name == code.co_name] for codes in (before, after))
        same = [each for each in now if _text(each) == _text(code)]
        in_order = [now[was.index(code)]] if len(was) == len(now) else []
        is_moved = same and not any(each in same for each in in_order)
        successor = next(iter(same if is_moved else in_order), None)
        yield from _successors(code, successor)
        fits = successor and successor.co_freevars == code.co_freevars
        if successor and old.co_flags & inspect.CO_OPTIMIZED:  # a closure keeps its defaults
            fits = fits and inspect.getargs(successor) == inspect.getargs(code)
        yield code, successor if fits else None


def _inside(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _text(code: CodeType) -> object:
    """All but where it stands in its file."""
    constants = [_text(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _refusal(old: CodeType) -> CodeType:
    cells = [f"v{number}" for number, _ in enumerate(old.co_freevars)]
    lines = (
        f"def outer({', '.join(cells)}):",
        "    def outdated(*args, **kwargs):",
        f"        raise RuntimeError({_REFUSAL.format(old.co_name)!r})",
        f"        [{', '.join(cells)}]",
    )
    return _inside(_inside(compile("\n".join(lines), "<onepod>", "exec"))[0])[0]
