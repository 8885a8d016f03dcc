"""What set-up does so that hosts can use each other: names for ssh, and mounts."""

from __future__ import annotations

import contextlib
import os

from onepod.agent import mounts, names
from onepod.agent.host import Host
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Request


@ops.PREPARE.handler
def prepare(host: Host, request: Request[m.Prepare]) -> m.Prepared:
    """Names the workers, and unmounts whatever is no longer among "mounts"."""
    work = request.args["work"]
    # A config that a dotfile manager made read-only costs the names, not the set-up.
    with contextlib.suppress(OSError):
        names.write(host)
    mounts.keep_only(host, work, [host.path(work, path) for path in request.args["mounts"]])
    return {"mesh": host.route["mesh"]}


@ops.MOUNT.handler
def mount(host: Host, request: Request[m.Mount]) -> m.Mounted:
    work = request.args["work"]
    folder = host.path(work, request.args["path"])
    is_copy = os.path.exists(os.path.join(folder, ".git", "onepod-copy"))
    if is_copy and not os.path.ismount(folder):  # it may hold work, so it is kept
        os.rename(folder, f"{folder}.copy-{os.urandom(2).hex()}")
    return {"changed": mounts.add(host, work, folder, request.args["source"])}
