"""The installed program, and `python -m onepod`."""

import gc
import os
import sys

from onepod import forkserver

# With these a command is not a quick one over the link, and a sync comes later or again.
_NOT_QUICK = {"--watch", "--dry-run", "--up", "--help", "-h"}
_NOT_AT_ONCE = {"--down", "--recover", "--retries", "--supervisor", "--queue", "--chips", "--after"}
_BEFORE_THE_NAME = ("--emulate", "-v", "--verbose")


def run() -> int:
    gc.disable()  # there is nothing to collect while modules load, or at the end
    words = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    flags = {word.partition("=")[0] for word in words}
    name = next((word for word in words if word not in _BEFORE_THE_NAME), "")
    is_quick = name in ("exec", "run", "sync") and _NOT_QUICK.isdisjoint(flags)
    path = forkserver.socket_path() if is_quick and _NOT_AT_ONCE.isdisjoint(flags) else ""
    if path and (code := forkserver.hand_over(path)) is not None:
        os._exit(code)

    from onepod.cli import main

    code = main()
    if path:
        _start_fork_server(path)
    # Taking the interpreter apart is 4% of a command. Without these, nothing waits for that.
    if code == 0 and sys.modules.keys().isdisjoint(("atexit", "threading", "weakref")):
        os._exit(code)  # `main` has flushed, since it succeeded
    gc.freeze()
    return code


def _start_fork_server(path: str) -> None:
    """Not after the command that started the link, which may well be the only one."""
    from onepod.base.disk import is_locked
    from onepod.link.client import found_running

    if (links := [link for link, was in found_running.items() if was]) and not is_locked(
        path + ".lock"
    ):
        forkserver.start(path, links[0])


if __name__ == "__main__":
    sys.exit(run())
