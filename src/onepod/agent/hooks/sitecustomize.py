"""Loads a hook beside it only when the program imports JAX or torch_xla, or has to stop in pdb."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python of a job loads this
if TYPE_CHECKING:
    from types import ModuleType, TracebackType

_HERE = os.path.dirname(__file__)
# Read now, since the program may take them out of its environment.
_RECORD = os.environ.get("ONEPOD_RECORD", _HERE)
_SECRETS = [os.environ.get(name, "") for name in os.environ.get("ONEPOD_MASKED", "").split()]


class _Watcher:
    """An import hook that finds what the others find."""

    def __init__(self) -> None:
        self._is_searching = False
        self._is_profiled = os.path.isdir(f"{_RECORD}/profile")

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


def _install(name: str) -> ModuleType:
    from importlib.machinery import SourceFileLoader

    if name not in sys.modules:
        module = type(sys)(name)
        SourceFileLoader(name, f"{_HERE}/{name}.py").exec_module(module)
        if sys.modules.setdefault(name, module) is module:  # another thread may have been first
            module.install(_RECORD)
    return sys.modules[name]


def _breakpoint(*args: object, **options: object) -> object:
    if os.environ.get("PYTHONBREAKPOINT"):  # the program has set it since
        return sys.__breakpointhook__(*args, **options)
    return _install("onepod_debug").at_breakpoint(sys._getframe(1), _SECRETS)


def _post_mortem(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    _show_error(kind, error, traceback)
    if traceback and isinstance(error, Exception) and not traceback.tb_frame.f_back:
        _install("onepod_debug").after_crash(error, traceback, _SECRETS)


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
        if not os.environ.get("PYTHONBREAKPOINT"):
            sys.breakpointhook = _breakpoint
        if sys.hexversion < 0x030C0000:
            _exit.__module__, _exit.__qualname__ = "sys", "exit"  # by which it is pickled
            vars(sys)["exit"] = _exit
    _load_the_hidden_one()
    if os.environ.get("ONEPOD_PDB") == "1":  # last, since Ubuntu's sitecustomize sets a hook too
        _show_error, sys.excepthook = sys.excepthook, _post_mortem
