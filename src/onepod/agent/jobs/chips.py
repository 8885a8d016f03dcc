"""The claim on a host's chips. It is a file lock, so it ends with whoever holds it.

A job on the whole host holds chips.lock. One on some chips shares that, and holds chip-N.lock.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from typing import IO, Sequence

from onepod.base import disk
from onepod.base.polling import polls
from onepod.protocol import messages as m
from onepod.protocol.request import Failure

# A sync, or a job that is still gathering its hosts, lets go soon.
_PASSING_SECONDS = 3.0
_MOST_CHIPS = 8


def claim(folder: str) -> IO[bytes]:
    """Held until closed. Refused, with the job's name, while a job runs."""
    return _take(folder, "chips", fcntl.LOCK_EX)


def claim_some(folder: str, chips: Sequence[int], stack: contextlib.ExitStack) -> list[IO[bytes]]:
    """With no chips, all of them. The files to sign come after the first, if there are any."""
    first = stack.enter_context(_take(folder, "chips", fcntl.LOCK_SH if chips else fcntl.LOCK_EX))
    return [first, *(stack.enter_context(_take(folder, f"chip-{n}", fcntl.LOCK_EX)) for n in chips)]


def sign(claims: Sequence[IO[bytes]], job: m.Job) -> None:
    holding = {"id": job["id"], "name": job["name"], "is_queued": job.get("is_queued", False)}
    holding["is_kernel"] = "kernel" in job
    for file in claims[1:] or claims:
        file.write(json.dumps(holding).encode())


def holder(folder: str) -> m.Holding | None:
    """A job that is running here."""
    for name in ("chips", *(f"chip-{n}" for n in range(_MOST_CHIPS))):
        job: m.Holding | None = disk.read_json(path := f"{folder}/{name}.lock")
        if job and disk.is_locked(path):
            return job
    return None


def kernel(folder: str) -> int:
    """The id of the pod's kernel, if that has the chips. Else 0."""
    return job["id"] if (job := holder(folder)) and job.get("is_kernel") else 0


def refuse_if_kernel(folder: str) -> None:
    """It never ends by itself, so a job that waited for it would keep the pod billing."""
    if job := kernel(folder):
        raise Failure("kernel", f"the pod's kernel (job {job}) has them")


def sharers(folder: str) -> set[int]:
    """The jobs that are running on some of the chips."""
    paths = (f"{folder}/chip-{n}.lock" for n in range(_MOST_CHIPS))
    return {job["id"] for path in paths if (job := disk.read_json(path)) and disk.is_locked(path)}


def _take(folder: str, name: str, kind: int) -> IO[bytes]:
    path = f"{folder}/{name}.lock"
    for _ in polls(_PASSING_SECONDS, first=0.002, most=0.01):
        try:
            file = disk.lock(path, wait=False, kind=kind)
        except BlockingIOError:
            if job := disk.read_json(path) or (name == "chips" and holder(folder)):
                refuse_if_kernel(folder)
                raise Failure("busy", f"job {job['id']} ({job['name']}) is running") from None
        else:
            if os.fstat(file.fileno()).st_size:
                file.truncate(0)
            return file
    raise Failure("contended", "another onepod command is at work")
