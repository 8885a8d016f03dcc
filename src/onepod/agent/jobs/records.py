"""A job's folder on one host, named ID-ATTEMPT. Format 1.

job.json      what was started, with "format"; never its environment
log.*         its output
keeper.sock   answers while it runs
exit.json     how it ended on this host
verdict.json  how it ended as a whole
"""

from __future__ import annotations

import os
import re
import socket

from onepod.agent import disk, processes, sockets
from onepod.agent.host import Host
from onepod.agent.jobs import verdict
from onepod.agent.request import Failure
from onepod.agent.wire import Json

FORMAT = 1
OUTPUTS = "onepod-output"  # in the home folder: a folder for each job to write to


def keys(host: Host) -> list[str]:
    """Oldest first."""
    names = os.listdir(host.jobs) if os.path.isdir(host.jobs) else []
    names = [name for name in names if re.fullmatch("[0-9]+-[0-9]+", name)]
    return sorted(names, key=lambda name: [int(part) for part in name.split("-")])


class Record:
    def __init__(self, host: Host, key: str) -> None:
        self.key = key
        self.folder = os.path.join(host.jobs, key)
        self.socket = os.path.join(self.folder, "keeper.sock")
        self._worker = host.worker

    def job(self) -> Json:
        job = self.read("job")
        if job is None:
            raise Failure("missing", "the job never started here")
        if job["format"] > FORMAT:
            raise Failure("failed", "a newer onepod started this job; upgrade to read it")
        return job

    def read(self, name: str) -> Json | None:
        value: Json | None = disk.read_json(os.path.join(self.folder, f"{name}.json"))
        return value

    def write(self, name: str, value: Json) -> None:
        disk.write_json(os.path.join(self.folder, f"{name}.json"), value)

    def keeper(self) -> socket.socket | None:
        """A socket that gets a byte when there is new output, and closes when the job has ended."""
        try:
            return sockets.connect(self.socket)
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def exit(self) -> Json:
        """How the job ended here. Only for when the keeper is gone."""
        end = self.read("exit")
        if end is None:  # the keeper was killed, or the host restarted
            processes.end_marked(self.job()["request"], grace=0)
            end = verdict.lost(self._worker)
            self.write("exit", end)
        return end
