"""Runs a function that `pod.call` has sent.

One that cannot be imported comes as its file's source, since byte code suits only one Python.
"""

from __future__ import annotations

import base64
import contextlib
import io
import linecache
import os
import pickle
import traceback
from types import CellType, CodeType, FunctionType
from typing import Any, Iterator

from onepod.protocol import kernel, messages as m

PROTOCOL = 5  # of pickle: the newest that Python 3.8 reads
_namespace: dict[str, Any] = {}


class _Globals(dict):  # type: ignore[type-arg]
    """What did not come with the function is looked up among the kernel's variables."""

    def __missing__(self, name: str) -> object:
        return _namespace[name]


def run(call: str, namespace: dict[str, Any]) -> str:
    global _namespace
    _namespace = namespace
    function, args, kwargs = pickle.loads(base64.b64decode(call))
    return base64.b64encode(dumped(function(*args, **kwargs), "the result")).decode()


def dumped(value: object, what: str, pickler: type[pickle.Pickler] = pickle.Pickler) -> bytes:
    """Stops as soon as it is past the limit."""

    class Limited(io.BytesIO):
        def write(self, data: Any) -> int:
            if self.tell() + memoryview(data).nbytes > kernel.LARGEST:
                most = f"{kernel.LARGEST >> 20} MB"
                raise ValueError(f"{what} takes more than {most}. Pass it in a file or a bucket")
            return super().write(data)

    pickler(file := Limited(), PROTOCOL).dump(value)
    return file.getvalue()


def new_globals(name: str) -> dict[str, Any]:
    return _Globals(__name__=name, __builtins__=__builtins__)


def function_at(
    source: str, file: str, place: tuple[str, int, int], variables: dict[str, Any]
) -> FunctionType:
    """`place` is its name, its first line, and how many like it begin earlier on that line."""
    file = f"<{os.path.basename(file)}>"  # the hosts' file of that name may be newer
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    code = codes_at(compile(source, file, "exec", dont_inherit=True), *place[:2])[place[2]]
    return FunctionType(code, variables, closure=tuple(CellType() for _ in code.co_freevars))


def fill(function: FunctionType, state: dict[str, Any]) -> None:
    """Afterwards, since the function may be among what it uses."""
    function.__globals__.update(state.pop("globals"))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        cell.cell_contents = state["cells"].get(name)
    function.__defaults__, function.__kwdefaults__ = state["defaults"]


def codes_at(module: CodeType, name: str, line: int) -> list[CodeType]:
    return [code for code in nested(module) if (code.co_name, code.co_firstlineno) == (name, line)]


def nested(code: CodeType) -> Iterator[CodeType]:
    """It, and all that is defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def described(error: BaseException) -> m.Raised:
    """Without the kernel's own frames."""
    last, here = error.__traceback__, (os.path.dirname(__file__), contextlib.__file__)
    while last and last.tb_frame.f_code.co_filename.startswith(here):
        last = last.tb_next
    lines = "".join(traceback.format_exception(type(error), error, last)).splitlines()
    return {"name": type(error).__name__, "value": words_of(error), "lines": lines}


def words_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
