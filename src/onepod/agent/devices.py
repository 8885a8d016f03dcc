"""Which processes hold this host's chips. It only looks: opening a device would take it."""

from __future__ import annotations

import contextlib
import os


def host_root() -> str:
    """Where this host's /sys and /dev are."""
    return os.environ.get("ONEPOD_HOST_ROOT", "/")


def holders() -> dict[str, int]:
    """The process that has each device file open, among those that this user may look at."""
    dev = os.path.join(os.path.realpath(host_root()), "dev")
    prefixes = (f"{dev}/accel", f"{dev}/vfio/")
    found = {}
    for pid in process_ids():
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith(prefixes) and target[-1].isdigit():
                        found["/dev" + target[len(dev) :]] = pid
    return found


def process_ids() -> list[int]:
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    return [int(name) for name in names if name.isdigit()]
