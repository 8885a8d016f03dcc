"""The installed program, and `python -m onepod`."""

import gc
import os
import sys

# The look at the files has to begin before the real parser loads: in a project of 10,000 files
# that saves a quarter of a warm `run`. With these, the sync comes later, again or not at all.
_NO_SCAN_NOW = {"--no-sync", "--watch", "--dry-run", "--up", "--help", "-h"}


def run() -> int:
    gc.disable()  # there is nothing to collect while modules load, or at the end
    words = sys.argv[1 : sys.argv.index("--") if "--" in sys.argv else None]
    if words[:1] in (["run"], ["sync"]) and _NO_SCAN_NOW.isdisjoint(words):
        from onepod.hosts.sync import ahead

        ahead.begin()
        if words[0] == "run":
            from onepod.hosts import revision

            revision.begin()

    from onepod.cli import main

    code = main()
    # Taking the interpreter apart is 4% of a warm command. Without these, nothing waits for that.
    if code == 0 and sys.modules.keys().isdisjoint(("atexit", "threading", "weakref")):
        os._exit(code)  # `main` has flushed, since it succeeded
    gc.freeze()
    return code


if __name__ == "__main__":
    sys.exit(run())
