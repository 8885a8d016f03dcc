"""The claim on a host's chips. It is a file lock, so it ends with whoever holds it."""

from __future__ import annotations

import json
import os
from typing import IO

from onepod.base import disk
from onepod.base.polling import polls
from onepod.protocol import messages as m
from onepod.protocol.request import Failure

# A sync, or a job that is still gathering its hosts, lets go soon.
_PASSING_SECONDS = 3.0


def claim(folder: str) -> IO[bytes]:
    """Held until closed. Refused, with the job's name, while a job runs."""
    path = f"{folder}/chips.lock"
    for _ in polls(_PASSING_SECONDS, most=0.01):
        try:
            file = disk.lock(path, wait=False)
        except BlockingIOError:
            if job := disk.read_json(path):
                raise Failure("busy", f"job {job['id']} ({job['name']}) is running") from None
        else:
            if os.fstat(file.fileno()).st_size:
                file.truncate(0)
            return file
    raise Failure("contended", "another onepod command is at work")


def sign(file: IO[bytes], job: m.Job) -> None:
    file.write(json.dumps({"id": job["id"], "name": job["name"]}).encode())
