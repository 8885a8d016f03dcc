"""Compilation caches. Each host has its own folder, and hosts pass new entries on.

JAX writes an entry on its first process alone, yet every process has to find it. Given a gs://
folder it needs packages that the project may lack, and warns at each compilation without them. So
programs only ever see the local folder, and the agent copies to the other hosts and the bucket.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING, Iterator

from onepod.base import disk
from onepod.protocol import bucket_layout, messages as m, ops

if TYPE_CHECKING:
    from onepod.agent.host import Host
    from onepod.agent.jobs.records import Record

_KEPT_BYTES, _FETCHED_BYTES = 5 << 30, 1 << 30
_WRITING_SECONDS = 2.0
_PASSED_ON = 1  # as an entry's mtime


def look_after(host: Host, record: Record, job: m.Job) -> None:
    while not (end := record.read("exit")) and os.path.isdir(record.folder):
        _pass_on(host, job, time.time() - _WRITING_SECONDS)
        time.sleep(1)
    if end and ("stop" in end or end["code"] >= 128):
        # Entries are written in place, and one that was cut short would be warned of for ever.
        for path, status in _entries(host):
            if status.st_mtime > end["time"] - _WRITING_SECONDS:
                disk.remove(f"{host.caches}/{path}")
    _pass_on(host, job, end["time"] if end else 0)


def settle(host: Host, paths: list[str]) -> None:
    """Marks entries as known to the other hosts, and drops the oldest if there are too many."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.utime(f"{host.caches}/{path}", (_PASSED_ON, _PASSED_ON))
    total = 0
    for path, status in sorted(_entries(host), key=lambda entry: -entry[1].st_ctime):
        if (total := total + status.st_size) > _KEPT_BYTES:
            disk.remove(f"{host.caches}/{path}")


def fetch(host: Host, folder: str) -> None:
    """The newest entries in a bucket."""
    from onepod.base.storage import Storage

    storage, total, paths = Storage.of_this_host(), 0, []
    for item in sorted(storage.objects(f"{folder}/"), key=lambda item: item.updated, reverse=True):
        if (total := total + item.size) > _FETCHED_BYTES:
            break
        target = f"{host.caches}/{item.name}"
        if item.name.count("/") == 1 and item.name[0] != "." and not os.path.exists(target):
            storage.download(f"{folder}/{item.name}", target)
            paths.append(item.name)
    settle(host, paths)


def _pass_on(host: Host, job: m.Job, before: float) -> None:
    new = [path for path, status in _entries(host) if _PASSED_ON < status.st_mtime <= before]
    if not new:
        return
    from onepod.base.storage import Storage
    from onepod.protocol.items import Packer

    with contextlib.suppress(OSError):  # a cache that misses only costs time
        settle(host, new)
        others = [worker for worker in range(host.peers.count) if worker != host.worker]
        if others and host.route["mesh"]:
            with host.call(ops.CACHE_TAKE, {"paths": new}, others) as call:
                packer = Packer(call.send)
                for path in new:
                    packer.add_tree(f"{host.caches}/{path}", path)
                packer.flush(end=True)
                list(call)
        for path in new if "bucket" in job else ():
            with open(f"{host.caches}/{path}", "rb") as file:
                folder = bucket_layout.caches(job["bucket"].rpartition("/")[0])
                Storage.of_this_host().write(f"{folder}/{path}", file)


def _entries(host: Host) -> Iterator[tuple[str, os.stat_result]]:
    for kind in (name for name in disk.names_in(host.caches) if not name.startswith(".")):
        for name in disk.names_in(f"{host.caches}/{kind}"):
            with contextlib.suppress(OSError):
                if not name.startswith(".") and not name.endswith("-atime"):
                    yield f"{kind}/{name}", os.lstat(f"{host.caches}/{kind}/{name}")
