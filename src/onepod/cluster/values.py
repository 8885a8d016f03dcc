"""Reads numbers, addresses and lists as people and templates leave them, and never guesses."""

from __future__ import annotations

import os

from onepod.cluster.model import ClusterError


def variable(name: str) -> str:
    """An empty variable is one that is not set."""
    return tidy(os.environ.get(name, ""))


def tidy(text: str) -> str:
    """Without the spaces and quotes that an env file or a manifest leaves around a value."""
    text = text.strip().lstrip("\ufeff")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    return text.strip()


def number(text: str, name: str, least: int = 0, below: int | None = None, why: str = "") -> int:
    if not text:
        raise ClusterError(f"{name} is empty or not set", why, "Set it to a whole number.")
    if not (text.isascii() and text.isdigit() and len(text) < 10) or int(text) < least:
        raise ClusterError(f"{name} is {text!r}", f"It must be a whole number, {least} or more.")
    if below is not None and int(text) >= below:
        raise ClusterError(f"{name} is {text}, but must be below {below}", why)
    return int(text)


def items(text: str, name: str) -> list[str]:
    """A comma list. A gap before its end is an error: closing it would renumber the workers."""
    found = [item.strip() for item in text.split(",")]
    while found and not found[-1]:
        found.pop()
    if not found:
        raise ClusterError(f"{name} lists no host", "It must be a comma list, in worker order.")
    if "" in found:
        raise ClusterError(
            f"item {found.index('') + 1} of {name} is empty: {text!r}",
            "A host's place in the list is its number. Fill the gap, or remove the extra comma.",
        )
    return found


def address(text: str, name: str) -> tuple[str, str]:
    """The host and the port, or "", of HOST, HOST:PORT, [IPV6]:PORT or grpc://HOST:PORT."""
    rest = text[7:].rstrip("/") if text.lower().startswith("grpc://") else text
    if rest.startswith("["):
        host, _, port = rest[1:].partition("]")
        port = port[1:] if port.startswith(":") else port
    elif "::" in rest or rest.count(":") == 7:
        host, port = rest, ""
    else:
        host, _, port = rest.partition(":")
    host, port = host.strip(), port.strip()
    is_host = host.isascii() and host and all(c.isalnum() or c in ".-_:%" for c in host)
    is_port = port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 65536
    if not is_host or (port and not is_port):
        raise ClusterError(
            f"{name} holds {text!r}, which is not an address",
            "Write HOST or HOST:PORT, with commas between several.",
        )
    return host, port


def hosts(text: str, name: str) -> tuple[str, ...]:
    return tuple(address(item, name)[0] for item in items(text, name))


def join(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
