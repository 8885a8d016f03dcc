"""Looks at the project's files in a second process while the first still loads its modules.

The two take about as long. The look begins after the command does, so it sees every edit. It takes
the names from the last sync, and counts only for folders that still hold those names.
Whatever this module loads delays it, so that is very little.
"""

from __future__ import annotations

import marshal
import os

from onepod.base.cache import load_cache, save_cache
from onepod.hosts.sync.stamps import state_path
from onepod.hosts.sync.statuses import Folder, statuses_of, sum_of
from onepod.model.realm import current_realm

_FORMAT = 1
_begun: list[tuple[int, int]] = []  # the second process and the pipe from it, until that is read


def begin() -> None:
    """Only for a process that has just started, and has no threads."""
    try:
        if not (path := _nearest_list()):
            return
        reader, writer = os.pipe()
        if child := os.fork():
            os.close(writer)
            _begun.append((child, reader))
            return
    except OSError:
        return
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in {0, 1, 2, reader} - {writer}:  # nobody is to wait for it to close them
            os.dup2(nowhere, descriptor)
        with open(writer, "wb") as pipe:
            folders = load_cache(path, _FORMAT)
            pipe.write(marshal.dumps({f: sum_of(statuses_of(f)) for f in folders}))
    finally:
        os._exit(0)


def sums() -> dict[Folder, int]:
    """What the look found, once. Nothing if none was begun."""
    if not _begun:
        return {}
    child, reader = _begun.pop()
    with open(reader, "rb", buffering=0) as pipe:
        data = pipe.read()
    try:
        os.waitpid(child, 0)
        return dict(marshal.loads(data))
    except (ChildProcessError, EOFError, ValueError):  # sync's own look will do
        return {}


def remember(state: str, folders: list[Folder]) -> None:
    """Leaves the names for the next command's look."""
    save_cache(state + ".names", _FORMAT, folders)


def _nearest_list() -> str:
    """The names from a sync of this folder or one above it. Any pod's will do."""
    realms = [current_realm(emulated).pod_folder("") for emulated in (False, True)]
    pods = [realm + name for realm in filter(os.path.isdir, realms) for name in os.listdir(realm)]
    folder = os.getcwd()
    while folder != "/":
        for pod in pods:
            if os.path.exists(path := state_path(pod, folder) + ".names"):
                return path
        folder = os.path.dirname(folder)
    return ""
