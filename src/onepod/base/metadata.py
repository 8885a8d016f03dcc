"""Compute Engine's metadata server. It is asked only where there is known to be one."""

from __future__ import annotations

import os


def server(named: str | None = None) -> str:
    """HOST[:PORT], or "" off Compute Engine. Finding out by asking would take seconds."""
    if address := os.environ.get("GCE_METADATA_HOST") if named is None else named:
        return address
    try:
        with open("/sys/class/dmi/id/product_name", "rb") as file:
            return "169.254.169.254" if b"Google Compute Engine" in file.read() else ""
    except OSError:
        return ""


def ask(address: str, path: str, timeout: float) -> tuple[int, str]:
    """The status and the value. By hand: http.client would add a third to the agent's memory."""
    import socket

    has_port = address.rfind(":") > address.rfind("]")
    host, port = address.rsplit(":", 1) if has_port else (address, "80")
    request = f"GET /computeMetadata/v1/{path} HTTP/1.0\r\nMetadata-Flavor: Google\r\n"
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout) as sock:
            sock.sendall(f"{request}Host: {address}\r\nConnection: close\r\n\r\n".encode())
            with sock.makefile("rb") as reply:
                head = b"".join(iter(lambda: reply.readline() or b"\r\n", b"\r\n")).lower()
                length = head.partition(b"\ncontent-length:")[2].split()
                body = reply.read(int(length[0]) if length else -1)
        return int(head.split()[1]), body.decode(errors="replace").strip()
    except (ValueError, IndexError):
        raise OSError("it does not answer in HTTP") from None


def token() -> str:
    """Of this VM's service account, or "" if it has none."""
    import json

    if not (address := server()):
        return ""
    status, text = ask(address, "instance/service-accounts/default/token", 10)
    return str(json.loads(text)["access_token"]) if status == 200 else ""


def notice(address: str) -> str:
    """The notice that the host has been given: "preemption", "maintenance" or ""."""
    try:
        if ask(address, "instance/preempted", 2) == (200, "TRUE"):
            return "preemption"
        status, event = ask(address, "instance/maintenance-event", 2)
    except OSError:
        return ""
    return "maintenance" if status == 200 and event.startswith("TERM") else ""
