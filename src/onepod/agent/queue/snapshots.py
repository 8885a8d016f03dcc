"""The files of queued jobs, as they were submitted. In queue/snapshots/FINGERPRINT:

files/         hard links to what sync had staged, so snapshots share what has not changed
versions.json  what each path holds
pins/          a file for each batch that needs it
trees/         copies in which jobs on single chips run
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time

from onepod.agent.files.manifest import mark_of
from onepod.agent.files.mirror import opened
from onepod.agent.host import Host
from onepod.agent.jobs import trees
from onepod.base import disk
from onepod.protocol import items, messages as m
from onepod.protocol.items import Item, Packer
from onepod.protocol.request import Failure

_ABANDONED_SECONDS = 60  # a client pins a snapshot just before it adds the batch


def folder_of(host: Host, snapshot: m.Snapshot) -> str:
    return f"{_top(host)}/{snapshot['fingerprint']:x}"


def freeze(host: Host, staged: str, snapshot: m.Snapshot, token: str) -> None:
    """`staged` is the work folder to which the project has just been synced."""
    folder = folder_of(host, snapshot)
    os.makedirs(_top(host), exist_ok=True)
    with disk.lock(f"{_top(host)}.lock"):
        if not os.path.isdir(folder):
            with opened(host, staged) as mirror:
                if mirror.manifest.fingerprint != snapshot["fingerprint"]:
                    raise Failure("contended", "another command has changed the staged files")
                shutil.rmtree(part := f"{_top(host)}/part", ignore_errors=True)
                os.makedirs(f"{part}/files")
                entries = dict(sorted(mirror.manifest.entries.items()))
                for path, entry in entries.items():
                    source, target = f"{host.home}/{staged}/{path}", f"{part}/files/{path}"
                    if entry.version.startswith(items.FOLDER):
                        os.mkdir(target, os.stat(source).st_mode)
                    else:
                        os.link(source, target, follow_symlinks=False)
            disk.write_json(f"{part}/versions.json", entries)
            os.rename(part, folder)
        os.makedirs(f"{folder}/pins", exist_ok=True)
        disk.write_file(f"{folder}/pins/{token}", b"")


def drop(host: Host, tokens: list[str] | None) -> None:
    """Unpins those batches, or all, and removes the snapshots that nothing needs."""
    if not os.path.isdir(_top(host)):
        return
    with disk.lock(f"{_top(host)}.lock"):
        for folder in (f"{_top(host)}/{name}" for name in os.listdir(_top(host))):
            for token in disk.names_in(f"{folder}/pins") if tokens is None else tokens:
                pin = f"{folder}/pins/{token}"
                if tokens or time.time() - os.path.getmtime(pin) > _ABANDONED_SECONDS:
                    disk.remove(pin)
            with contextlib.suppress(OSError):  # it is pinned, or holds files that a job wrote
                if os.path.isdir(f"{folder}/pins"):
                    os.rmdir(f"{folder}/pins")
                for name in disk.names_in(f"{folder}/trees"):
                    trees.harvest(f"{folder}/trees/{name}")
                os.rename(folder, gone := f"{_top(host)}/gone-{os.urandom(4).hex()}")
                shutil.rmtree(gone)


def apply(host: Host, snapshot: m.Snapshot, work: str) -> None:
    """Makes a work folder equal to it, as a sync would."""
    with opened(host, work) as mirror, mirror.stage() as stage:
        if mirror.manifest.fingerprint == snapshot["fingerprint"]:
            return
        folder, held = folder_of(host, snapshot), mirror.manifest.entries
        wanted = versions(folder)
        packer = Packer(stage.take)
        for path in held.keys() - wanted.keys():
            packer.add(Item(items.DELETION, path))
        for path, (version, mark) in wanted.items():
            if path in held and held[path].version == version:
                continue
            if version.startswith(items.FOLDER):
                packer.add(Item.of_version(path, version))
            else:
                packer.add_tree(intact(folder, path, mark), path)
        packer.flush(end=True)
        mirror.commit(stage)


def versions(folder: str) -> dict[str, tuple[str, list[int]]]:
    """Each path's version and mark, folders before what they hold."""
    found: dict[str, tuple[str, list[int]]] | None = disk.read_json(f"{folder}/versions.json")
    if found is None:
        raise Failure("failed", "the files that were submitted with it are not on this host")
    return found


def intact(folder: str, path: str, mark: list[int]) -> str:
    source = f"{folder}/files/{path}"
    if mark_of(os.lstat(source)) != mark:
        raise Failure("failed", f"an earlier job has written into {path}, which jobs share")
    return source


def tree_for(host: Host, snapshot: m.Snapshot, work: str, slot: int, output: str) -> str:
    """A folder of the job's own, with the snapshot's files. What it writes goes to `output`."""
    folder = folder_of(host, snapshot)
    stem = f"{folder}/trees/{work}.{slot}"
    trees.harvest(stem)  # after a job whose job monitor was killed
    files = {path: intact(folder, path, mark) for path, (_, mark) in versions(folder).items()}
    with opened(host, work) as mirror:  # a job that brings no files runs those that are there
        synced = set(mirror.manifest.entries if files else ())
    trees.prepare(stem, {"work": work, "output": output}, files, f"{host.home}/{work}", synced)
    return stem


def _top(host: Host) -> str:
    return f"{host.folder}/queue/snapshots"
