"""What has to be known before a host is deleted: whether it is in use, and what only it holds."""

from __future__ import annotations

import contextlib
import time

from onepod.agent.deletion import unsaved, use
from onepod.agent.host import Host
from onepod.agent.jobs.notice import current
from onepod.agent.queue.replicas import catch_up
from onepod.base import disk
from onepod.protocol import messages as m, ops
from onepod.protocol.items import Packer, digest_of, new_hash, read_pieces
from onepod.protocol.request import Request


@ops.NOTICE.handler
def notice(host: Host, request: Request) -> m.Notice:
    return {"notice": current(host)}


@ops.IDLE.handler
def idle(host: Host, request: Request[m.Whose]) -> m.Idle:
    catch_up(host)
    return use.idleness(host, request.args["everyones"])


@ops.SHIP.handler
def ship(host: Host, request: Request[m.Empty]) -> m.Empty:
    unsaved.ship_jobs(host)
    return {}


@ops.UPLOAD.handler
def upload(host: Host, request: Request[m.Key]) -> m.Pushed:
    """Returns when the bucket has all that this host holds."""
    unsaved.ship_jobs(host)
    return {"files": unsaved.upload(host, request.args["key"])}


@ops.OUTPUTS.handler
def outputs(host: Host, request: Request[m.Outputs, m.Batch]) -> m.Written:
    """Totals of the files that only this host has, but for those whose content was "pulled".

    With "send", the files themselves follow.
    """

    def send(head: m.Batch, data: bytes) -> None:
        host.activity.inspected = time.time()
        request.send(head, data)

    args, packer = request.args, Packer(send)
    deadline = time.monotonic() + args.get("seconds", float("inf"))
    found: m.Written = {"first": "", "count": 0, "bytes": 0, "foreign": ""}
    host.activity.inspected = time.time()
    with disk.lock(f"{host.folder}/saving.lock"):  # a shutdown waits for it
        for each in unsaved.unsaved(host):
            source, status, is_ours = each.file
            if not is_ours:
                found["foreign"] = found["foreign"] or each.shown
            elif not _holds_one_of(source, args["pulled"].get(each.path), deadline):
                found["first"] = found["first"] or each.shown
                found["count"] += 1
                found["bytes"] += status.st_size
                with contextlib.suppress(FileNotFoundError):
                    if args.get("send"):
                        packer.add_tree(source, each.saved_as)
        if args.get("send"):
            packer.flush(end=True)
        if (args.get("send") or not found["count"]) and current(host):
            with contextlib.suppress(OSError):
                disk.write_file(f"{host.folder}/saved", b"")
    return found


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
