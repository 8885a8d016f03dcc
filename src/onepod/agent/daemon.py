"""The resident agent's main loop."""

from __future__ import annotations

import os
import socket
import sys

from onepod.agent import disk, sockets
from onepod.agent.channel import Connection, spawn
from onepod.agent.host import Host

_CHORES_SECONDS = 30


def run(listener: socket.socket, folder: str, version: str, worker: int) -> None:
    """Serves until stopped, or until another version has taken over and nobody uses this one."""
    # On a full disk Python leaves half a .pyc file, and that module never loads again.
    sys.dont_write_bytecode = True
    host = Host(worker, folder, version)
    current = os.path.join(folder, "agent.json")
    disk.write_json(current, {"version": version, "pid": os.getpid()})
    spawn(_accept, listener, host)
    if os.path.isdir(host.jobs):
        from onepod.agent.jobs.standby import adopt_jobs

        adopt_jobs(host)
    while not host.stopping.wait(_CHORES_SECONDS):
        host.ledger.sweep()
        if not host.callers and (disk.read_json(current) or {}).get("pid") != os.getpid():
            return


def _accept(listener: socket.socket, host: Host) -> None:
    for bridge in sockets.accepted(listener):
        spawn(_serve, bridge, host)


def _serve(bridge: socket.socket, host: Host) -> None:
    with bridge:
        descriptors = sockets.receive_descriptors(bridge)
        if not descriptors:
            return
        for descriptor in descriptors:
            os.set_blocking(descriptor, True)
        connection = Connection(descriptors[0], descriptors[1], bridge.close)
        host.callers.add(connection)
        try:
            host.serve(connection)
        finally:
            host.callers.discard(connection)
