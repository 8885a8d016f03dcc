"""A port on this machine's loopback that leads, over the link, to a port of one host."""

from __future__ import annotations

import contextlib
import errno
import socket

from onepod.base.threads import spawn
from onepod.hosts.session import Session
from onepod.link.failures import check
from onepod.model.errors import OnepodError, UsageError
from onepod.protocol import ops

_LOOPBACK = "127.0.0.1"


class Forward:
    """Listens on `port` of 127.0.0.1 until it is closed, which a `with` block does."""

    def __init__(self, session: Session, worker: int, remote: int, local: int | None) -> None:
        for number, least in ((remote, 1), (local or 0, 0)):
            if not least <= number < 65536:
                raise UsageError(f"there is no port {number}", "Ports go from 1 to 65535.")
        self.worker = worker
        self.remote_port = remote
        self._session = session
        self._listener = _listen(remote, local, worker in session.local_homes())
        self.port: int = self._listener.getsockname()[1]
        self._open = {self._listener}
        self._said = ""
        spawn(self._accept)

    def __repr__(self) -> str:
        return f"<Forward {_LOOPBACK}:{self.port} to port {self.remote_port} of {self.worker}>"

    def __enter__(self) -> Forward:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for sock in list(self._open):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)  # wakes the thread that waits on it
        self._listener.close()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                spawn(self._serve, self._listener.accept()[0])

    def _serve(self, sock: socket.socket) -> None:
        self._open.add(sock)
        try:
            with sock, contextlib.suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                try:
                    self._pump(sock)
                except OnepodError as error:
                    if error.message != self._said:  # a browser tries many times
                        self._said = error.message
                        self._session.progress.note(error.message)
        finally:
            self._open.discard(sock)

    def _pump(self, sock: socket.socket) -> None:
        wake: int | None = sock.fileno()
        with self._session.link.call(ops.PORT, {"port": self.remote_port}, [self.worker]) as call:
            while call.pending:
                reply = call.receive(wake=wake)
                if reply is None:
                    data = sock.recv(1 << 16)
                    call.send({}, data)
                    wake = wake if data else None
                elif reply.done:
                    check([reply])
                elif reply.data:
                    self._said = ""
                    sock.sendall(reply.data)
                else:
                    sock.shutdown(socket.SHUT_WR)


def _listen(remote: int, local: int | None, is_this_machine: bool) -> socket.socket:
    """With no wish, the host's number if it is free here, and otherwise any."""
    if is_this_machine and local == remote:
        raise UsageError(
            f"that host is this machine, so port {remote} would lead to itself",
            "Choose another local port.",
        )
    port = local if local is not None else 0 if is_this_machine else remote
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        if local is None:
            return socket.create_server((_LOOPBACK, 0))
        why = "it is in use" if error.errno == errno.EADDRINUSE else "it is not allowed"
        raise OnepodError(
            f"cannot listen on port {port} of this machine: {why}",
            f"Choose another, or any that is free with 0:{remote}.",
        ) from None
