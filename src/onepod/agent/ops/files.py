"""Receives a sync, and copies files to and from this host."""

from __future__ import annotations

import contextlib
import os
import zlib
from typing import Any

from onepod.agent.files.mirror import opened
from onepod.agent.host import Host
from onepod.agent.jobs import chips
from onepod.protocol import messages as m, ops, tree, wire
from onepod.protocol.items import DELETION, Packer
from onepod.protocol.request import Failure, Request


@ops.SYNC.handler
def sync(host: Host, request: Request[m.Sync, m.Empty, m.Batch]) -> m.Synced:
    """Applies changes, and gives the fingerprint of what the work folder then holds."""
    is_free = request.args["force"] or chips.kernel(host.folder)  # which reloads what changes
    with contextlib.nullcontext() if is_free else chips.claim(host.folder):
        return receive_changes(host, request)


def receive_changes(host: Host, request: Request[m.Work, Any, m.Batch]) -> m.Synced:
    """The last batch carries the fingerprint that the work folder should end with."""
    with opened(host, request.args["work"]) as mirror, mirror.stage() as stage:
        while not stage.take(*(batch := request.receive())):
            pass
        if os.path.exists(f"{host.folder}/volumes.json"):
            from onepod.agent import volumes

            arriving = [s.item.path for s in stage.staged if s.item.kind != DELETION]
            volumes.refuse_sync(host, request.args["work"], arriving)
        result: m.Synced = {"deleted": mirror.commit(stage)}
        if mirror.set_aside:
            result.update(
                {"set_aside": mirror.set_aside[:100], "aside_folder": mirror.aside_folder}
            )
        fingerprint = mirror.manifest.fingerprint
        return {**result, "fingerprint": fingerprint, "equal": fingerprint == batch[0]["wanted"]}


@ops.SYNC_MANIFEST.handler
def manifest(host: Host, request: Request[m.Work, m.Empty]) -> m.Empty:
    with opened(host, request.args["work"]) as mirror:
        versions = {path: entry.version for path, entry in mirror.manifest.entries.items()}
    request.send({}, zlib.compress(wire.encode(versions), 1))
    return {}


@ops.PUSH.handler
def push(host: Host, request: Request[m.Push, m.Empty, m.Batch]) -> m.Pushed:
    args = request.args
    host.work_folder(args["work"])
    root, name = tree.destination(host.path(args["work"], args["path"]), args["name"], args["into"])
    copy = tree.Copy(root, name)
    with copy.stage:
        while True:
            head, data = request.receive()
            copy.take(head, data)
            if head["end"]:
                return {"files": copy.files}


@ops.PULL.handler
def pull(host: Host, request: Request[m.Pull, m.Batch]) -> m.Pulled:
    """With "look", only says whether the path is here."""

    def send(head: m.Batch, data: bytes) -> None:
        if request.cancelled.is_set():
            raise Failure("cancelled", "the request was cancelled")
        request.send(head, data)

    source = host.path(request.args["work"], request.args["path"])
    if not os.path.exists(source):
        raise Failure("missing", f"there is no {source}")
    source = os.path.realpath(source)
    if not request.args.get("look"):
        packer = Packer(send)
        packer.add_tree(source, request.args["name"])
        packer.flush(end=True)
    return {"source": os.path.relpath(source, os.path.realpath(host.home))}
