"""Tells whether two processes are on one machine."""

import os


def identity() -> str:
    """Names are no use for this: clones of one image share them. It holds until a reboot."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    except OSError:
        return os.uname().nodename


def host_root() -> str:
    """Where this host's /sys and /dev are."""
    return os.environ.get("ONEPOD_HOST_ROOT", "/")
