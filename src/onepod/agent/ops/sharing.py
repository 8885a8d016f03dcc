"""What set-up does so that hosts can use each other: names for ssh, and mounts."""

from __future__ import annotations

import contextlib
import os

from onepod.agent import mounts, names, volumes
from onepod.agent.host import Host
from onepod.agent.jobs import chips
from onepod.agent.jobs.records import OUTPUTS
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure, Request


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


@ops.VOLUMES.handler
def set_volumes(host: Host, request: Request[m.Volumes]) -> m.Mounted:
    work, given = request.args["work"], request.args["volumes"]
    for path in given:
        folder = host.path(work, path)
        for ours in (f"{host.home}/{work}", f"{host.home}/.onepod", f"{host.home}/{OUTPUTS}"):
            is_inside = path.startswith(("/", "~")) and folder.startswith(f"{ours}/")
            if is_inside or f"{ours}/".startswith(f"{folder}/"):
                raise Failure(
                    "failed", f"a mount at {path} would overlap {ours}, which is onepod's"
                )
    wanted = {host.path(work, path): volume for path, volume in given.items()}
    return {"changed": volumes.change(host, work, wanted, chips.claim)}
