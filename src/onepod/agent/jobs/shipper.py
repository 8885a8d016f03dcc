"""Copies a job's log and ONEPOD_OUTPUT to its folder in the bucket, as it runs and at its end.

It is a process of its own, so it needs neither the agent nor the user's machine.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import signal
import stat
import subprocess
import sys
import time
from typing import TYPE_CHECKING

from onepod.agent.jobs import log
from onepod.base import disk, processes, python_command
from onepod.base.polling import polls
from onepod.protocol import messages as m, shelf

if TYPE_CHECKING:
    from onepod.base.storage import Storage

_PIECE_BYTES = 4 << 20  # objects cannot be added to, so the last piece is written again until this
_SMALL_BYTES, _QUIET_SECONDS = 16 << 20, 10  # a large file waits until it is no longer written
_LONGEST_NAME = 1024  # of an object, in bytes
_LONGEST_PAUSE, _VERDICT_SECONDS, _LAST_TRIES_SECONDS = 60, 3, 3600


class Shipper:
    """`folder` is the job's record on this host, and `output` its ONEPOD_OUTPUT."""

    def __init__(self, folder: str, output: str, worker: int, workers: int) -> None:
        self._folder, self._output, self._worker, self._workers = folder, output, worker, workers
        self._job: m.Job = disk.read_json(f"{folder}/job.json")
        self._ledger = ledger_of(folder)

    def start(self) -> None:
        numbers = (str(self._worker), str(self._workers))
        argv = python_command(__name__, self._folder, self._output, *numbers)
        subprocess.run(argv, stdin=subprocess.DEVNULL)

    def run(self) -> None:
        due = 0.0
        for waited in polls(first=0.2, most=0.5):
            if self._read("exit") or not os.path.isdir(self._folder):
                break
            if waited >= due:
                self.ship(is_last=False)
                due = waited + min(2 + waited / 10, _LONGEST_PAUSE)
        for _ in polls(_LAST_TRIES_SECONDS, first=5, most=_LONGEST_PAUSE):
            if not os.path.isdir(self._folder) or not self.ship():
                break
        if not self._read("verdict") and any(
            self._read("verdict") for _ in polls(_VERDICT_SECONDS)
        ):
            self.ship()

    def ship(self, is_last: bool = True) -> str:
        """Sends what is new. Returns why it could not, or ""."""
        from onepod.base.storage import Storage

        os.makedirs(os.path.dirname(self._ledger), exist_ok=True)
        with disk.lock(f"{self._ledger}.lock"):
            sent = read_ledger(self._folder)
            sent["error"] = ""
            try:
                storage = Storage.of_this_host()
                state = {
                    "job": self._job,
                    "exit": self._read("exit"),
                    "verdict": self._read("verdict"),
                }
                self._ship_log(storage, sent)
                text = json.dumps({"format": shelf.FORMAT, "workers": self._workers, **state})
                if sent["state"] != text:
                    storage.put(f"{self._logs}/state.json", text.encode())
                    sent["state"] = text
                self._ship_output(storage, sent, is_last)
            except (OSError, UnicodeError) as error:
                sent["error"] = str(error)
            with contextlib.suppress(OSError):  # on a full disk it is all sent again
                disk.write_json(self._ledger, sent)
            return sent["error"]

    @property
    def _logs(self) -> str:
        return shelf.logs(self._job["bucket"], self._job["attempt"], self._worker)

    def _read(self, name: str) -> object:
        return disk.read_json(f"{self._folder}/{name}.json")

    def _ship_log(self, storage: Storage, sent: m.Shipped) -> None:
        key = str(self._job["attempt"])
        number, start, end = sent["logs"].get(key, (0, 0, 0))
        while True:
            piece, reached = io.BytesIO(), start
            for chunk in log.read(self._folder, start):
                piece.write(shelf.pack(chunk.stream, chunk.data))
                reached = chunk.end
                if piece.tell() >= _PIECE_BYTES and reached >= end:
                    break
            if reached <= end:
                return
            is_full = piece.tell() >= _PIECE_BYTES
            storage.write(f"{self._logs}/log.{number:06}", piece)
            number, start, end = (
                (number + 1, reached, reached) if is_full else (number, start, reached)
            )
            sent["logs"][key] = (number, start, end)
            if not is_full:
                return

    def _ship_output(self, storage: Storage, sent: m.Shipped, is_last: bool) -> None:
        """A file that cannot be copied holds up no other. A bucket that is out of reach does."""
        for folder, _, names in os.walk(self._output):
            for source in (os.path.join(folder, name) for name in sorted(names)):
                path = source[len(self._output) + 1 :]
                url = f"{shelf.output(self._job['bucket'], self._worker)}/{path}"
                try:
                    if now := ship_file(storage, source, url, sent["files"].get(path), is_last):
                        sent["files"][path] = now
                except Unfit as error:
                    sent["error"] = f"{path!r}: {error}"


def ship_file(
    storage: Storage, source: str, url: str, known: list[int] | None, is_last: bool = True
) -> list[int] | None:
    """Unless it has the mark `known`. Returns the mark of what the bucket now has."""
    try:
        status = os.lstat(source)
        if not stat.S_ISREG(status.st_mode) or known == mark(status):
            return known
        if re.search("[\r\n\udc80-\udcff]", url) or len(url.encode()) > _LONGEST_NAME:
            raise Unfit("its name is too long, not UTF-8, or more than a line. Rename it")
        age, is_large = time.time() - status.st_ctime, status.st_size > _SMALL_BYTES
        if not is_last and is_large and age < _QUIET_SECONDS:
            return known
        time.sleep(min(max(0.02 - age, 0), 0.02))  # a later write then changes the mark
        file = Unchanged(source, status) if is_large else io.FileIO(source)
    except FileNotFoundError:
        return known
    except OSError as error:
        raise Unfit(error.strerror) from None
    with file:
        storage.write(url, file)
    return mark(status)


class Unfit(Exception):
    """Why one file cannot be copied now."""


class Unchanged(io.FileIO):
    """Breaks an upload off if the file is written to, so the bucket keeps its last whole copy."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        super().__init__(path)
        self._expected = (status.st_size, status.st_mtime_ns)

    def read(self, size: int | None = -1) -> bytes:
        data, now = super().read(size), os.fstat(self.fileno())
        if (now.st_size, now.st_mtime_ns) != self._expected:
            raise Unfit("it changed while it was copied")
        return data


def mark(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def ledger_of(folder: str) -> str:
    """One for all attempts of a job, since they share an output folder."""
    jobs, key = os.path.split(folder)
    return os.path.join(os.path.dirname(jobs), "shipped", key.partition("-")[0])


def read_ledger(folder: str) -> m.Shipped:
    blank: m.Shipped = {"logs": {}, "files": {}, "state": "", "error": ""}
    return disk.read_json(ledger_of(folder)) or blank


def main() -> None:
    folder, output, worker, workers = sys.argv[1:]
    processes.detach()
    for number in (signal.SIGTERM, signal.SIGHUP):  # a host with no unit is shutting down
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(BlockingIOError), disk.lock(f"{folder}/shipper.lock", wait=False):
        Shipper(folder, output, int(worker), int(workers)).run()
