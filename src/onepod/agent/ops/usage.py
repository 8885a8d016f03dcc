"""What has to be known before a host is deleted: whether it is in use, and what only it holds."""

from __future__ import annotations

import contextlib
import os
import time

from onepod.agent.ending import holdings, use
from onepod.agent.host import Host
from onepod.agent.jobs.notice import current
from onepod.agent.queue.replicas import catch_up
from onepod.protocol import messages as m, ops
from onepod.protocol.items import Packer, digest_of, new_hash, read_pieces
from onepod.protocol.request import Request


@ops.NOTICE.handler
def notice(host: Host, request: Request) -> m.Notice:
    return {"notice": current(host)}


@ops.IDLE.handler
def idle(host: Host, request: Request) -> m.Idle:
    catch_up(host)
    return use.idleness(host)


@ops.SHIP.handler
def ship(host: Host, request: Request[m.Empty]) -> m.Empty:
    holdings.ship_jobs(host)
    return {}


@ops.SHELVE.handler
def shelve(host: Host, request: Request[m.Key]) -> m.Pushed:
    """Returns when the bucket has all that this host holds."""
    holdings.ship_jobs(host)
    return {"files": holdings.shelve(host, request.args["key"])}


@ops.OUTPUTS.handler
def outputs(host: Host, request: Request[m.Outputs, m.Batch]) -> m.Written:
    """Totals of the files that commands wrote, but for those whose content was "pulled".

    Paths start at the home folder. With "send", the files themselves follow.
    """

    def send(head: m.Batch, data: bytes) -> None:
        host.activity.weighed = time.time()
        request.send(head, data)

    args, packer = request.args, Packer(send)
    deadline = time.monotonic() + args.get("seconds", float("inf"))
    named: list[tuple[str, int, bool]] = []
    count = size = 0
    host.activity.weighed = time.time()
    for path, status, _ in holdings.unsaved(host, args["work"]):
        source = os.path.join(host.home, path)
        if _holds_one_of(source, args.get("pulled", {}).get(path), deadline):
            continue
        named = named or [(path, status.st_size, False)]
        count, size = count + 1, size + status.st_size
        if args.get("send"):
            with contextlib.suppress(FileNotFoundError):
                packer.add_tree(source, path)
    if args.get("send"):
        packer.flush(end=True)
    return {"named": named, "count": count, "bytes": size}


def _holds_one_of(path: str, digests: list[str] | None, deadline: float) -> bool:
    if not digests:
        return False
    hashed = new_hash()
    with contextlib.suppress(OSError):
        for piece in read_pieces(path):
            if time.monotonic() > deadline:
                return False
            hashed.update(piece)
        return digest_of(hashed) in digests
    return False
