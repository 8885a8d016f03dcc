"""The stand-in for an IAP tunnel: joins stdin and stdout to an instance's SSH port."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
from contextlib import suppress


def main(table: str, instance: str) -> None:
    with open(table) as file:
        port = json.load(file).get(instance)
    if port is None:
        sys.exit(f"Error while connecting [4047: 'Failed to lookup instance']: {instance}")
    sock = socket.create_connection(("127.0.0.1", port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=_send, args=(sock,), daemon=True).start()
    with suppress(OSError):
        while data := sock.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _send(sock: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(*sys.argv[1:])
