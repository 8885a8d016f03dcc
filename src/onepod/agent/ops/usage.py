"""What has to be known before a host is deleted: whether it is in use, and what only it holds."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from typing import Iterator

from onepod.agent import devices, volumes
from onepod.agent.files.manifest import Manifest, mark_of
from onepod.agent.host import Host
from onepod.agent.jobs import records, shipper
from onepod.agent.jobs.records import OUTPUTS
from onepod.base import disk, metadata
from onepod.protocol import messages as m, ops
from onepod.protocol.items import Packer, digest_of, new_hash, read_pieces
from onepod.protocol.request import Failure, Request

_REBUILDABLE = ("__pycache__", ".egg-info", ".pytest_cache")
_OF_A_VENV = {"bin", "etc", "include", "lib", "lib64", "man", "share"}


@ops.NOTICE.handler
def notice(host: Host, request: Request) -> m.Notice:
    address = metadata.server()
    return {"notice": metadata.notice(address) if address else ""}


@ops.IDLE.handler
def idle(host: Host, request: Request) -> m.Idle:
    """What is using the host, if anything, and else for how many seconds nothing has."""
    if use := _use(host):
        host.activity.last = time.time()
    end = record.read("exit") if (record := records.latest(host)) else None
    last = max(host.activity.last, end["time"] if end else 0)
    return {"use": use, "seconds": time.time() - last}


@ops.SHIP.handler
def ship(host: Host, request: Request[m.Empty]) -> m.Empty:
    """Returns when all that jobs have written so far is in their buckets."""
    found = (records.Record(host, key) for key in records.keys(host))
    shelved = [record for record in found if "bucket" in (record.read("job") or {})]
    if errors := list(filter(None, (records.shipper_of(host, r).ship() for r in shelved))):
        raise Failure("failed", errors[-1])
    return {}


@ops.OUTPUTS.handler
def outputs(host: Host, request: Request[m.Outputs, m.Batch]) -> m.Written:
    """Totals of the files that commands wrote, but for those whose content was "pulled".

    Paths start at the home folder. With "send", the files themselves follow.
    """
    args, packer = request.args, Packer(request.send)
    deadline = time.monotonic() + args.get("seconds", float("inf"))
    named: list[tuple[str, int, bool]] = []
    count = size = 0
    shipped = {
        f"{OUTPUTS}/{job}/{path}": mark
        for job in filter(str.isdigit, disk.names_in(f"{host.folder}/shipped"))
        for path, mark in shipper.read_ledger(f"{host.jobs}/{job}")["files"].items()
    }
    for path, status in _written(host, args["work"]):
        source = os.path.join(host.home, path)
        if shipped.get(path) == shipper.mark(status):
            continue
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


def _use(host: Host) -> str:
    if (record := records.latest(host)) and (keeper := record.keeper()):
        keeper.close()
        return f"job {record.id}"
    if commands := [op for op in host.activity.running if not op.startswith("job.")]:
        return f"onepod {commands[0]}"
    if holders := devices.holders():
        return f"process {min(holders.values())}, which holds the chips"
    home = b"\0HOME=%s\0" % os.fsencode(host.home)
    for pid in devices.process_ids():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            variables = b"\0" + file.read()
            if b"\0SSH_TTY=" in variables and home in variables:
                return "a login shell"
    return ""


def _written(host: Host, work: str) -> Iterator[tuple[str, os.stat_result]]:
    synced, stamps = (os.path.join(host.folder, name) for name in ("sync", "stamps"))
    works = {state.replace("%25", "%"): state for state in disk.names_in(synced)}
    set_up = (name[:-5] for name in disk.names_in(stamps) if name.endswith(".json"))
    mounts = {folder for each in volumes.listed(host).values() for folder in each}
    for top in sorted({OUTPUTS, work, *works, *set_up, *host.activity.works} - {""}):
        entries = Manifest(os.path.join(synced, works.get(top, ""), "manifest")).entries
        root = os.path.join(host.home, top)
        for folder, folders, names in os.walk(root, onerror=_unless_missing):
            if folder in mounts and os.path.ismount(folder):  # it outlives the pod
                folders.clear()
                continue
            if "pyvenv.cfg" in names:  # after `python -m venv .`, the user's folders are here too
                folders[:] = set(folders) - _OF_A_VENV
            folders[:] = sorted(name for name in folders if not name.endswith(_REBUILDABLE))
            for source in (os.path.join(folder, name) for name in sorted(names)):
                path = source[len(root) + 1 :]
                with contextlib.suppress(OSError):
                    status = os.lstat(source)
                    is_synced = path in entries and entries[path].mark == mark_of(status)
                    if stat.S_ISREG(status.st_mode) and not is_synced:
                        yield f"{top}/{path}", status


def _unless_missing(error: OSError) -> None:
    """A folder that cannot be read is not an empty one."""
    if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
        raise error
