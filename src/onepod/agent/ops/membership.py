"""Being a host of a pod: answering, and letting the other hosts in."""

from __future__ import annotations

import os

from onepod.agent.host import Host
from onepod.base import disk, machine
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Request


@ops.HELLO.handler
def hello(host: Host, request: Request) -> m.Hello:
    return {"pid": os.getpid(), "home": host.home}


@ops.AUTHORIZE.handler
def authorize(host: Host, request: Request[m.Key]) -> m.Authorized:
    """The key comes with the request: a second client's route has not reached every host."""
    let_in(host.home, request.args["key"])
    return {"machine": machine.identity(), "home": host.home}


def let_in(home: str, public_key: str) -> None:
    """Adds the pod's key to authorized_keys.

    Google's guest agent keeps the lines that it did not write, and OS Login adds to this file
    without replacing it, so this works under both.
    """
    folder = os.path.join(home, ".ssh")
    os.makedirs(folder, 0o700, exist_ok=True)
    line = public_key.strip().encode()
    with disk.lock(os.path.join(folder, "authorized_keys")) as file:
        text = file.read()
        if line not in text.splitlines():
            file.write((b"" if text.endswith(b"\n") or not text else b"\n") + line + b"\n")
