"""With `run --profile`, a thread in the program takes requests for a trace on a unix socket.

The frameworks' own profiler server would listen on every address, for anyone.
"""

from __future__ import annotations

import os
import sys
from typing import Any


def install(record: str) -> None:
    if os.environ.get("XLA_PERSISTENT_CACHE_PATH") == os.path.expanduser("~/.onepod/caches/xla"):
        del os.environ["XLA_PERSISTENT_CACHE_PATH"]  # its entries may name old lines
    _start(record)
    # A child of a process that has the chips is a data loader.
    os.register_at_fork(after_in_child=lambda: None if _profiler() else _start(record))


def _start(record: str) -> None:
    import socket
    import threading

    listener = socket.socket(socket.AF_UNIX)
    try:
        folder = os.open(f"{record}/profile", os.O_RDONLY)
        try:  # the folder's own path may be too long for a socket
            listener.bind(f"/proc/self/fd/{folder}/{os.urandom(6).hex()}.sock")
        finally:
            os.close(folder)
        listener.listen()
    except OSError as error:
        listener.close()
        print(f"onepod: this process cannot be profiled: {error}", file=sys.stderr)
        return
    os.register_at_fork(after_in_child=listener.close)
    threading.Thread(target=_serve, args=[listener], name="onepod-profile", daemon=True).start()


def _serve(listener: Any) -> None:
    import contextlib
    import json

    while True:
        with contextlib.suppress(OSError, ValueError), listener.accept()[0] as caller:
            folder, seconds = json.loads(caller.recv(1 << 16))
            try:
                _trace(caller, folder, seconds)
            except Exception as error:
                caller.sendall(f"{type(error).__name__}: {error}".encode(errors="replace"))


def _trace(caller: Any, folder: str, seconds: float) -> None:
    if not (profiler := _profiler()):
        return
    if not hasattr(profiler, "start_trace"):
        raise RuntimeError("this torch_xla is too old. Call xp.start_server(9012) in the program")
    options = {}
    if hasattr(profiler, "ProfileOptions"):  # tracing Python's calls would slow what is measured
        options["profiler_options"] = profiler.ProfileOptions()
        options["profiler_options"].python_tracer_level = 0
    profiler.start_trace(folder, **options)
    try:
        caller.settimeout(seconds)
        caller.recv(1)  # it ends early if the caller hangs up
    except OSError:
        pass
    finally:
        profiler.stop_trace()


def _profiler() -> Any:
    """Only once the program has started its runtime. A trace would start it, and take the chips."""
    xla = getattr(sys.modules.get("torch_xla"), "_XLAC", None)
    if xla and xla._xla_runtime_is_initialized():
        return __import__("torch_xla.debug.profiler", fromlist=["_"])
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        return sys.modules.get("jax.profiler")
    return None
