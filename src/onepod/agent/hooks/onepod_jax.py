"""Lets a process of a `jax.distributed` job end when there is nothing left for it to wait for.

JAX waits five minutes for its peers at exit, even after a crash, and catches SIGTERM even if the
program never asks about it. This leaves that wait out of an exit that is a failure, and ends a
process that is told to stop and cannot save. It speaks with the job monitor through two files of
the job's record, `stop` and `outcome`.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import fcntl
import gc
import json
import os
import signal
import sys
import time
from typing import Any, Callable

_LAST_SECONDS = 1.0  # for output that is on its way


def install(record: str) -> None:
    """Once JAX has been imported. A JAX that is built otherwise is left as it is."""
    state: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if all(hasattr(state, name) for name in ("initialize", "shutdown", "client", "service")):
        _Member(record, state)


class _Member:
    def __init__(self, record: str, state: Any) -> None:
        self._record, self._state = record, state
        self._initialize, self._shutdown = state.initialize, state.shutdown
        state.initialize, state.shutdown = self._join, self._leave
        self._pid = 0
        self._code: object = None
        self._listens = self._is_preempted = False

    def _join(self, *args: Any, **options: Any) -> None:
        self._initialize(*args, **options)
        if manager := getattr(self._state, "preemption_sync_manager", None):
            self._state.preemption_sync_manager = _Notices(manager, self._was_asked)
        if not self._pid:
            self._pid = os.getpid()
            self._tell({})
            _on_system_exit(lambda code: setattr(self, "_code", code))
            atexit.register(self._exit)  # after JAX's own, so it runs before
            _thread.start_new_thread(self._await_stop, ())

    def _leave(self) -> None:
        """In a `finally` that an error is passing through, this is put off until the exit."""
        has_begun = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
        if not (has_begun and sys.exc_info()[1]):
            self._shutdown()

    def _was_asked(self, is_preempted: bool) -> None:
        self._listens = True
        if is_preempted and not self._is_preempted:
            self._is_preempted = True
            self._tell({"is_preempted": True})

    def _exit(self) -> None:
        """While the job is being stopped the wait stays: the others may still be saving."""
        code, state = self._exit_code(), self._state
        is_stopping = self._is_preempted or self._stop()
        if code and state.client and os.getpid() == self._pid and not is_stopping:
            self._tell({"crash": {"time": time.time(), "code": code}})
            for name in ("preemption_sync_manager", "client", "service"):
                # Each would wait as it is freed, so it never is.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(state, name, None)))
                setattr(state, name, None)

    def _exit_code(self) -> int:
        if self._code is not None:
            return self._code % 256 if isinstance(self._code, int) else 1
        last = getattr(sys, "last_traceback", None)  # which prompts and test runners set too
        return int(bool(last and last.tb_frame.f_back is None))

    def _await_stop(self) -> None:
        with contextlib.suppress(OSError), open(f"{self._record}/stop", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
        time.sleep(_LAST_SECONDS)
        stop = self._stop()
        listens = self._listens or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        # Under notice nobody waits for its end, and a save that it has begun may yet finish.
        is_deaf = stop and stop["state"] != "lost" and not listens
        if self._state.client and (is_deaf or stop.get("is_broken")):
            os._exit(128 + signal.SIGTERM)

    def _stop(self) -> dict[str, object]:
        with contextlib.suppress(OSError, ValueError), open(f"{self._record}/stop", "rb") as file:
            return dict(json.load(file))
        return {}

    def _tell(self, outcome: dict[str, object]) -> None:
        with contextlib.suppress(OSError), open(f"{self._record}/outcome", "w") as file:
            json.dump(outcome, file)


class _Notices:
    """Stands for JAX's manager of preemption notices, to see whether the program asks it."""

    def __init__(self, manager: Any, tell: Callable[[bool], None]) -> None:
        self._manager, self._tell = manager, tell

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def reached_sync_point(self, step: int) -> Any:
        self._tell(reached := self._manager.reached_sync_point(step))
        return reached


def _on_system_exit(tell: Callable[[object], None]) -> None:
    """Python shows exit handlers no code, and `raise SystemExit` passes no function to wrap.

    The interpreter reads the exception's `code` as it exits, with no Python frame below it.
    """
    [members] = gc.get_referents(vars(SystemExit))
    slot = members["code"]

    def read(error: SystemExit) -> object:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            tell(0 if code is None else code)
        return code

    members["code"] = property(read, slot.__set__, slot.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
