"""Reaches a host's agent through OpenSSH, with nothing installed there beforehand."""

from __future__ import annotations

import os
import select
import subprocess
import time
from typing import IO, Callable, Sequence

from onepod.base import disk
from onepod.protocol import messages as m
from onepod.protocol.channel import Connection, write_all
from onepod.protocol.request import Failure

# Whatever an ssh config says, this is one quiet session that asks no questions. These come first
# because ssh keeps the first value that it is given.
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "ControlMaster=no",
    "LogLevel=ERROR",
)
_START_SECONDS = 90


def dial(
    arguments: Sequence[str],
    folder: str,
    identity: tuple[str, str, int],
    bundle: Callable[[str], bytes],
) -> Connection:
    """`arguments` end with the destination. `identity` is the agent's version, pod and worker.

    `bundle` gives the agent for a host's Python, which it names as in "cpython-310".
    """
    with open(os.path.join(os.path.dirname(__file__), "bootstrap.py"), "rb") as file:
        bootstrap = file.read()
    script = f"import sys;exec(sys.stdin.buffer.read({len(bootstrap)}))"
    command = f"exec python3 -I -S -c '{script}' " + " ".join(map(str, identity))
    argv = ["ssh", "-T", *(f"-o{option}" for option in _OPTIONS), *arguments, command]
    scratch = os.path.join(folder, f"ssh-{os.urandom(4).hex()}.err")
    with open(scratch, "w+b") as errors:
        os.unlink(scratch)
        their_input, writer = os.pipe()
        reader, their_output = os.pipe()
        try:
            process = subprocess.Popen(
                argv, stdin=their_input, stdout=their_output, stderr=errors, cwd=folder
            )
        except OSError as error:
            os.close(reader)
            os.close(writer)
            raise Failure("unreachable", f"could not start ssh: {error.strerror}") from error
        finally:
            os.close(their_input)
            os.close(their_output)

        def release() -> None:
            process.terminate()
            process.wait()

        if _handshake(reader, writer, bootstrap, bundle):
            return Connection(reader, writer, release)
        os.close(reader)
        os.close(writer)
        try:
            process.wait(1)  # for its last output
        except subprocess.TimeoutExpired:
            release()
        raise _explain(process, errors)


def pinned(worker: int, host: m.Peer, key_file: str) -> list[str]:
    """Arguments that log in with one key and check the host against the folder's known_hosts.

    Hosts are known by worker number in a file of the pod's own, so an address that an earlier pod
    had means nothing.
    """
    options = (
        f"IdentityFile={key_file}",
        "IdentitiesOnly=yes",
        f"HostKeyAlias=worker-{worker}",
        "UserKnownHostsFile=known_hosts",
        f"GlobalKnownHostsFile={os.devnull}",
        f"StrictHostKeyChecking={'yes' if host['keys'] else 'accept-new'}",
        "CheckHostIP=no",
        "UpdateHostKeys=no",
        "ControlPath=none",
    )
    return [f"-o{option}" for option in options]


def destination(host: m.Peer, address: str) -> list[str]:
    user = ["-l", host["user"]] if host["user"] else []
    port = ["-p", str(host["port"])] if host["port"] else []
    return [*user, *port, "--", address]


def write_known_hosts(folder: str, hosts: Sequence[m.Peer]) -> None:
    lines = (f"worker-{n} {key}\n" for n, host in enumerate(hosts) for key in host["keys"])
    disk.write_file(os.path.join(folder, "known_hosts"), "".join(lines).encode())


def _handshake(reader: int, writer: int, bootstrap: bytes, bundle: Callable[[str], bytes]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    heard = b""  # shell start-up files may print anything before the markers
    try:
        write_all(writer, bootstrap)
        while poller.poll(max(0.0, deadline - time.monotonic()) * 1000):
            chunk = os.read(reader, 4096)
            heard = heard[-64:] + chunk
            if not chunk or heard.endswith(b"\nonepod:ready\n"):
                return bool(chunk)
            marker, _, python = heard.rpartition(b" ")
            if marker.endswith(b"\nonepod:send") and python.endswith(b"\n"):
                data = bundle(python.decode(errors="replace").strip())
                write_all(writer, b"%d\n%s" % (len(data), data))
    except OSError:
        pass
    return False


def _explain(process: subprocess.Popen[bytes], errors: IO[bytes]) -> Failure:
    errors.seek(0)
    text = errors.read(1 << 16).decode(errors="replace")
    if "Host key verification failed" in text:
        return Failure("host-key", "its SSH host key is not the one expected")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    message = "; ".join(lines[-2:])
    if process.returncode == 255 and (not text or "reset by" in text or "closed by" in text):
        return Failure("dropped", "the connection was dropped before the login ended")
    message = message or "no answer"
    if "Permission denied (" in text:
        return Failure("denied", message)
    return Failure("refused" if "Connection refused" in text else "unreachable", message)
