"""Which functions have run while JAX was tracing. An edit to any other leaves its caches right."""

from __future__ import annotations

import sys
import traceback
from types import CodeType, FrameType
from typing import Any, Iterable

CELL = "<ipython-input"  # how the name of a cell's file begins
_MODULE, _CLASS = "jax._src.interpreters.partial_eval", "DynamicJaxprTrace"
_TOOL = 4  # one that Python gives to no kind of tool
_monitoring: Any = getattr(sys, "monitoring", None)  # from Python 3.12


class Traced:
    """Where it cannot know, as with a JAX that is built otherwise, every function may have."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()  # files and names
        self._tracers: list[FrameType] = []  # JAX's own, which run for as long as their traces
        self._is_watching = self._has_missed = False
        sys.meta_path.insert(0, self)

    def find_spec(self, *_: Any) -> None:
        """An import hook that finds nothing. It is called often while JAX is being imported."""
        trace = None if self._is_watching else getattr(sys.modules.get(_MODULE), _CLASS, None)
        if trace:
            self._is_watching, begin = True, trace.__init__

            def begin_and_watch(new: object, *args: Any, **options: Any) -> None:
                self._watch(sys._getframe(2))
                begin(new, *args, **options)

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

    def _watch(self, tracer: FrameType) -> None:
        self._tracers.append(tracer)
        if _monitoring and _monitoring.get_tool(_TOOL) is None:
            _monitoring.use_tool_id(_TOOL, __name__)
            _monitoring.register_callback(_TOOL, _monitoring.events.PY_START, self._on_start)
        if _monitoring and _monitoring.get_tool(_TOOL) == __name__:
            _monitoring.set_events(_TOOL, _monitoring.events.PY_START)
        elif sys.gettrace() in (None, self._on_call):  # which makes tracing twice as slow
            sys.settrace(self._on_call)
        else:  # a debugger has the hook
            self._has_missed = True

    def _on_start(self, code: CodeType, _: int) -> object:
        if self._note(code):
            return _monitoring.DISABLE
        return _monitoring.set_events(_TOOL, 0)

    def _on_call(self, frame: FrameType, *_: object) -> None:
        code = frame.f_code
        if (code.co_filename, code.co_name) not in self._seen and not self._note(code):
            sys.settrace(None)

    def _note(self, code: CodeType) -> bool:
        """Returns whether a trace is still under way, on any thread."""
        known = len(self._tracers)
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        running = {frame for stack in stacks for frame, _ in stack}
        self._tracers[:known] = [frame for frame in self._tracers[:known] if frame in running]
        if self._tracers:
            self._seen.add((code.co_filename, code.co_name))
        return bool(self._tracers)
