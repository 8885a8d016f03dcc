"""How chips pass from one job to the next. libtpu fails or hangs on one that is not yet free."""

from __future__ import annotations

import errno
import functools
import os
import threading
import time
from typing import Sequence

from onepod.agent import devices

_RELEASE_SECONDS = 30  # from the end of the last job


def wait_for_chips(last_job: str, cancelled: threading.Event, chips: Sequence[int] = ()) -> bool:
    """For those chips, or all. `last_job` is that job's folder. Returns False if it gave up."""
    files = _vfio_groups(tuple(chips))
    # A live program will not let go by being waited for.
    if not _is_busy(files) or not devices.holders().keys().isdisjoint(files):
        return True
    try:
        since = time.time() - os.stat(f"{last_job}/exit.json").st_mtime
    except OSError:
        since = 0
    deadline = time.monotonic() + _RELEASE_SECONDS - max(0.0, since)
    while _is_busy(files):
        if time.monotonic() > deadline or cancelled.wait(0.1):
            return False
    return True


def _is_busy(files: Sequence[str]) -> bool:
    """Once the process is gone only the kernel knows: it refuses to open a group in use."""
    for path in map(devices.rooted, files):
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno in (errno.EBUSY, errno.EAGAIN):
                return True
    return False


@functools.lru_cache(maxsize=None)
def _vfio_groups(chips: Sequence[int]) -> list[str]:
    """Opening a group does not touch its chip. Opening a /dev/accel file would."""
    found = (device for device in devices.find_devices() if not chips or device.chip in chips)
    return sorted({device.file for device in found if device.file.startswith("/dev/vfio/")})
