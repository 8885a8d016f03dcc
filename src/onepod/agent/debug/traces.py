"""Has a job's processes write traces: through the hook, or their own profiler server."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Sequence

from onepod.agent.debug.members import listening_ports
from onepod.agent.probes import rpc
from onepod.agent.probes.protobuf import field
from onepod.base import disk, sockets
from onepod.protocol import messages as m
from onepod.protocol.request import Request

# As in the guides of JAX and of torch_xla. No other port is tried: it may be a collective's.
_USUAL_PORTS = {9999, 9012}
_WRITING_SECONDS = 300.0


def capture(job: str, pids: Sequence[int], into: str, request: Request[m.Capture]) -> str:
    """Leaves .xplane.pb files somewhere under `into`. Returns what went wrong, if anything."""
    seconds, port = request.args["seconds"], request.args["port"]
    folder = f"{job}/profile"
    hooks = [] if port else [name for name in disk.names_in(folder) if name.endswith(".sock")]

    def from_hook(name: str) -> str:
        try:
            caller = sockets.connect(f"{folder}/{name}")
        except (FileNotFoundError, ConnectionRefusedError):  # its process has ended
            disk.remove(f"{folder}/{name}")
            return ""
        with contextlib.closing(caller):
            request.on_cancel(lambda: _cut_short(caller))
            caller.settimeout(seconds + _WRITING_SECONDS)
            try:
                caller.sendall(json.dumps([f"{into}/{name}", seconds]).encode())
                return caller.recv(1000).decode(errors="replace")
            except OSError as error:
                return f"a process did not finish its trace: {error}"

    def from_server(port: int) -> str:
        # ProfileOptions: host tracer 2, device tracer 1, version 1, with HLO, and the duration.
        milliseconds = int(seconds * 1000)
        options = field(2, 2) + field(3, 1) + field(5, 1) + field(7, 1) + field(9, milliseconds)
        message = field(1, milliseconds) + field(3, b"xplane.pb") + field(4, options)
        message += field(5, os.fsencode(into)) + field(6, b"%d" % port) + field(7, b"host")
        method = "/tensorflow.ProfilerService/Profile"
        with contextlib.suppress(OSError, socket.timeout, rpc.NotGrpc):
            if rpc.call(port, method, [message], seconds + _WRITING_SECONDS)[0] is not None:
                return ""
        return f"port {port} gave no trace. It is no profiler server, or is tracing already"

    with ThreadPoolExecutor(max(len(hooks), len(_USUAL_PORTS))) as pool:
        if hooks:
            return max(pool.map(from_hook, hooks))
        ports = {found for pid in pids for found in listening_ports(pid)}
        if port and port not in ports:
            return f"no process of the job listens on port {port}"
        return max(pool.map(from_server, [port] if port else ports & _USUAL_PORTS), default="")


def _cut_short(caller: sockets.Socket) -> None:
    """The process still says when it has written its trace, so that all of it can be removed."""
    with contextlib.suppress(OSError):
        caller.shutdown(socket.SHUT_WR)
