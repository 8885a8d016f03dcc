"""Which functions have run while JAX was tracing. An edit to any other leaves its caches right."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any, Iterable

CELL = "<ipython-input"  # how the name of a cell's file begins
_MODULE, _CLASS = "jax._src.interpreters.partial_eval", "DynamicJaxprTrace"


class Traced:
    """Where it cannot know, as with a JAX that is built otherwise, every function may have."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()  # files and names
        self._traces: dict[int, weakref.ref[object]] = {}  # that are under way
        self._is_watching = self._has_missed = False
        sys.meta_path.insert(0, self)

    def find_spec(self, *_: Any) -> None:
        """An import hook that finds nothing. It is called often while JAX is being imported."""
        trace = None if self._is_watching else getattr(sys.modules.get(_MODULE), _CLASS, None)
        if trace and hasattr(trace, "__weakref__"):
            self._is_watching, begin = True, trace.__init__

            def begin_and_watch(new: object, *args: Any, **options: Any) -> None:
                begin(new, *args, **options)
                self._watch(new)

            trace.__init__ = begin_and_watch

    def has_any(self, functions: Iterable[tuple[str, str]]) -> bool:
        """Each is a file, or CELL, and a name."""
        seen = {(CELL if file.startswith(CELL) else file, name) for file, name in list(self._seen)}
        return self._has_missed or not self._is_watching or not seen.isdisjoint(functions)

    def clear_caches(self) -> bool:
        """Returns whether there is a JAX."""
        if clear := getattr(sys.modules.get("jax"), "clear_caches", None):
            clear()
        return bool(clear)

    def stop_watching(self) -> None:
        """A trace that has failed lives on in its traceback."""
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _watch(self, trace: object) -> None:
        key = id(trace)
        self._traces[key] = weakref.ref(trace, lambda _: self._traces.pop(key, None))
        if sys.gettrace() in (None, self._on_call):
            sys.settrace(self._on_call)
        else:  # a debugger has the hook
            self._has_missed = True

    def _on_call(self, frame: FrameType, *_: object) -> None:
        if self._traces:
            self._seen.add((frame.f_code.co_filename, frame.f_code.co_name))
        else:
            sys.settrace(None)
