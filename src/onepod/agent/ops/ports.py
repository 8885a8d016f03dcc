"""One TCP connection to a port of this host's own loopback. Empty data ends a direction."""

from __future__ import annotations

import contextlib
import socket

from onepod.agent.host import Host
from onepod.base.threads import joinable
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure, Request


@ops.PORT.handler
def connect(host: Host, request: Request[m.Port, m.Empty]) -> m.Empty:
    with _open(request.args["port"]) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request.on_cancel(lambda: _shut(sock, socket.SHUT_RDWR))
        writer = joinable(_pass_in, request, sock)
        try:
            while data := sock.recv(1 << 16):
                request.send({}, data)
        except OSError:
            return {}
        request.send({})
        writer.join()
    return {}


def _open(port: int) -> socket.socket:
    for address in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError):
            return socket.create_connection((address, port))
    raise Failure("missing", f"nothing listens on port {port}")


def _pass_in(request: Request, sock: socket.socket) -> None:
    with contextlib.suppress(Failure, OSError):
        while data := request.receive()[1]:
            sock.sendall(data)
        _shut(sock, socket.SHUT_WR)


def _shut(sock: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(how)
