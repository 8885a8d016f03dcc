"""Local processes that outlive the command that starts them. Each holds a lock while it runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from onepod.agent import disk
from onepod.spec.realm import Realm

# The current folder is kept, for relative paths in variables, but must not supply modules.
_SCRIPT = "import sys; del sys.path[0]; from onepod.pod.detached import enter; enter()"


def is_running(stem: str) -> bool:
    try:
        disk.lock(stem + ".lock", wait=False).close()
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def start(
    module: str, realm: Realm, argument: str, stem: str, env: Mapping[str, str] | None = None
) -> bool:
    """Runs the module's `main(realm, argument)` unless STEM.lock is held. It prints to STEM.log."""
    try:
        lock = disk.lock(stem + ".lock", wait=False)
    except BlockingIOError:
        return False
    import subprocess

    argv = [sys.executable, "-c", _SCRIPT, module, realm.home, "1" * realm.emulated, argument]
    with lock, open(stem + ".log", "ab") as log:
        # The lock goes along as stdin, so that there is no moment in which nobody holds it.
        subprocess.run(argv, stdin=lock, stdout=log, stderr=log, env={**os.environ, **(env or {})})
    return True


def enter() -> None:
    import signal
    from importlib import import_module

    if os.fork():
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    lock = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.ftruncate(lock, 0)
    os.pwrite(lock, b"%d\n" % os.getpid(), 0)
    module, home, emulated, argument = sys.argv[1:]
    import_module(module).main(Realm(home, bool(emulated)), argument)
