"""Unix sockets at any depth of path, passing descriptors over them, and free ports."""

from __future__ import annotations

import _socket
import os
import struct
import time

TYPE_CHECKING = False  # every login loads this, and importing typing would double its time
if TYPE_CHECKING:
    import socket
    from typing import Callable, Iterator, Sequence

# The bare kind: importing `socket` would add two thirds to the time of that login.
Socket = _socket.socket
_LONGEST_PATH = 100


def connect(path: str) -> Socket:
    sock = Socket(_socket.AF_UNIX)
    try:
        _by_short_path(path, sock.connect)
    except OSError:
        sock.close()
        raise
    return sock


def listen(path: str) -> socket.socket:
    import socket

    return socket.socket(fileno=listen_bare(path).detach())


def listen_bare(path: str) -> Socket:
    """The folder must be private: the socket is open to others until its mode is set."""
    if os.path.lexists(path):
        os.unlink(path)
    sock = Socket(_socket.AF_UNIX)
    _by_short_path(path, sock.bind)
    os.chmod(path, 0o600)
    sock.listen(128)
    return sock


def accepted(listener: socket.socket) -> Iterator[socket.socket]:
    while True:
        try:
            yield listener.accept()[0]
        except OSError:  # out of descriptors, which passes
            time.sleep(0.1)


def free_ports(count: int) -> list[int]:
    """Different TCP ports of loopback that nothing has now."""
    held = [Socket() for _ in range(count)]
    try:
        for sock in held:
            sock.bind(("127.0.0.1", 0))
        return [sock.getsockname()[1] for sock in held]
    finally:
        for sock in held:
            sock.close()


def hang_up(sock: Socket) -> None:
    try:
        sock.shutdown(_socket.SHUT_RDWR)
    except OSError:
        return


def send_descriptors(sock: Socket, descriptors: Sequence[int]) -> None:
    packed = struct.pack(f"{len(descriptors)}i", *descriptors)
    sock.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def receive_descriptors(sock: socket.socket) -> list[int]:
    """Empty if the other end has hung up."""
    flags = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)
    _, ancillary, _, _ = sock.recvmsg(1, _socket.CMSG_SPACE(64), flags)
    descriptors = [fd for _, _, data in ancillary for (fd,) in struct.iter_unpack("i", data)]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _by_short_path(path: str, use: Callable[[str], None]) -> None:
    if len(os.fsencode(path)) <= _LONGEST_PATH:
        use(path)
        return
    folder, name = os.path.split(path)
    if os.path.isdir("/proc/self/fd"):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            use(f"/proc/self/fd/{descriptor}/{name}")
        finally:
            os.close(descriptor)
    else:
        link = f"/tmp/onepod-{os.urandom(8).hex()}"
        os.symlink(folder, link)
        try:
            use(f"{link}/{name}")
        finally:
            os.unlink(link)
