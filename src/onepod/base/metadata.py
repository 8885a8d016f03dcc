"""What Compute Engine's metadata server says of this host's future."""

from __future__ import annotations

import contextlib
import os
import socket

from onepod.base.machine import host_root

_ADDRESS = "169.254.169.254"


def server() -> str:
    """HOST[:PORT], or "" where there is none to ask."""
    if address := os.environ.get("GCE_METADATA_HOST"):
        return address
    path = os.path.join(host_root(), "sys/class/dmi/id/product_name")
    with contextlib.suppress(OSError), open(path) as file:
        if file.read().startswith("Google"):
            return _ADDRESS
    return ""


def notice(address: str) -> str:
    """The notice that the host has been given: "preemption", "maintenance" or ""."""
    if _get(address, "instance/preempted") == "TRUE":
        return "preemption"
    return "maintenance" if _get(address, "instance/maintenance-event").startswith("TERM") else ""


def _get(address: str, path: str) -> str:
    # By hand, since http.client would add a third to the agent's memory.
    host, _, port = address.partition(":")
    request = f"GET /computeMetadata/v1/{path} HTTP/1.0\r\nMetadata-Flavor: Google\r\n"
    try:
        with socket.create_connection((host, int(port or 80)), timeout=2) as sock:
            sock.sendall(f"{request}Host: {address}\r\nConnection: close\r\n\r\n".encode())
            with sock.makefile("rb") as reply:
                head = b"".join(iter(lambda: reply.readline() or b"\r\n", b"\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].split()[0])
                body = reply.read(length).decode(errors="replace")
    except (OSError, ValueError, IndexError):
        return ""
    return body.strip() if head.split()[1] == b"200" else ""
