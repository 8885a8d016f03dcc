"""Waits for the program to import JAX or torch_xla, and only then loads the hooks beside it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python of a job loads this
if TYPE_CHECKING:
    from types import ModuleType

_HERE = os.path.dirname(__file__)


class _Watcher:
    """An import hook that finds what the others find."""

    def __init__(self) -> None:
        self._is_searching = False
        self._is_profiled = os.path.isdir(f"{os.environ['ONEPOD_RECORD']}/profile")

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name in ("jax", "torch_xla") and self._is_profiled:
            self._is_profiled = False
            _install("onepod_profile")
        if name != "jax" or self._is_searching:
            return None
        from importlib.util import find_spec

        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader and hasattr(spec.loader, "path"):  # a loader of this file alone
            run = spec.loader.exec_module

            def run_and_install(jax: ModuleType) -> None:
                run(jax)
                _install("onepod_jax")
                _install("onepod_cache")

            vars(spec.loader)["exec_module"] = run_and_install
        return spec


def _install(name: str) -> None:
    from importlib.machinery import SourceFileLoader

    if name not in sys.modules:
        sys.modules[name] = module = type(sys)(name)
        SourceFileLoader(name, f"{_HERE}/{name}.py").exec_module(module)
        module.install(os.environ.get("ONEPOD_RECORD", _HERE))


def _exit(status: object = None, /) -> None:
    """Before Python 3.12, sys.exit makes no exception object, whose code onepod_jax would see."""
    raise SystemExit(status)


def _load_the_hidden_one() -> None:
    ours = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if "ONEPOD_RECORD" in os.environ:
        sys.meta_path.insert(0, _Watcher())  # type: ignore[arg-type]
        if sys.hexversion < 0x030C0000:
            _exit.__module__, _exit.__qualname__ = "sys", "exit"  # by which it is pickled
            vars(sys)["exit"] = _exit
    _load_the_hidden_one()
