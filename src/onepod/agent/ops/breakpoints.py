"""Joins a caller to every process of a job that is stopped in pdb on this host, now or later."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Iterable, Iterator

from onepod.agent.debug.members import members, read
from onepod.agent.host import Host
from onepod.agent.jobs.records import Record
from onepod.agent.secrets import mask
from onepod.base import disk, sockets
from onepod.base.threads import joinable, spawn
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure, Request

_LOOK_SECONDS = 0.05
_LONGEST_ANSWER = 1 << 17


@ops.JOB_DEBUG.handler
def attach(host: Host, request: Request[m.Key, m.Paused, m.Typed]) -> m.Empty:
    """Returns when the job has ended here."""
    record = Record(host, request.args["key"])
    job, folder = record.job(), f"{record.folder}/debug"
    disk.remove(f"{folder}/expired")
    joined: dict[str, sockets.Socket] = {}  # also those that a later caller has taken over
    spawn(_pass_on, request, joined)
    follower = joinable(record.follow, None, request)
    try:
        while follower.is_alive():
            for name in sorted(set(disk.names_in(folder)) - set(joined)):
                if name.endswith(".sock"):
                    with contextlib.suppress(OSError):
                        joined[name] = sock = sockets.connect(f"{folder}/{name}")
                        pids = members(job["request"], 0 if "workers" in job else host.worker)
                        spawn(_relay, request, name, sock, list(_secrets_of(pids)))
            follower.join(_LOOK_SECONDS)
    finally:
        for sock in joined.values():
            sockets.hang_up(sock)
    return {}


def _pass_on(request: Request[m.Key, m.Paused, m.Typed], joined: dict[str, sockets.Socket]) -> None:
    """A process that the line is not for gets null, and so knows that the user is still there."""
    with contextlib.suppress(Failure):
        while True:
            head, data = request.receive()
            line = os.fsdecode(data) if request.worker in head["workers"] else None
            for sock in list(joined.values()):
                with contextlib.suppress(OSError):
                    sock.sendall(json.dumps(line).encode() + b"\n")


def _relay(
    request: Request[m.Key, m.Paused], name: str, sock: sockets.Socket, secrets: list[str]
) -> None:
    def send(said: dict[str, str]) -> None:
        if (more := len(text := mask(said["text"], secrets)) - _LONGEST_ANSWER) > 0:
            text = text[:_LONGEST_ANSWER] + b"\n(%d more bytes are left out)\n" % more
        prompt, place, raised = (
            mask(said[key], secrets)[:1000].decode(errors="replace")
            for key in ("prompt", "place", "raised")
        )
        request.send({"process": name, "prompt": prompt, "place": place, "raised": raised}, text)

    with contextlib.suppress(OSError, ValueError), open(sock.fileno(), "rb", closefd=False) as file:
        secrets += json.loads(file.readline())["secrets"]
        for line in file:
            send(json.loads(line))
    sock.close()
    request.send({"process": name})


def _secrets_of(pids: Iterable[int]) -> Iterator[str]:
    """The process that stopped names its own too, but its parent may have withheld some."""
    for pid in pids:
        pairs = (pair.partition("=") for pair in os.fsdecode(read(pid, "environ")).split("\0"))
        variables = {name: value for name, _, value in pairs}
        yield from (variables.get(name, "") for name in variables.get("ONEPOD_MASKED", "").split())
