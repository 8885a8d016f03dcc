"""Folders of worker 0 that this host mounts with sshfs.

They are listed in a file, and looked at before each command. That is how they come back after a
reboot with nothing in fstab or cron.
"""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import tempfile
import time
from typing import TYPE_CHECKING

from onepod.agent import names
from onepod.base import disk
from onepod.protocol.request import Failure

if TYPE_CHECKING:
    from onepod.agent.host import Host

# With no cache, an edit on worker 0 is what the very next command reads.
_OPTIONS = (
    "reconnect,idmap=user,cache=no,attr_timeout=0,entry_timeout=0,negative_timeout=0,"
    "BatchMode=yes,ConnectTimeout=15,ServerAliveInterval=15,ServerAliveCountMax=3"
)
_TRIES = 6


def listed(host: Host, work: str) -> dict[str, str]:
    """For each folder here, its path on worker 0."""
    return dict((disk.read_json(_file(host)) or {}).get(work, {}))


def add(host: Host, work: str, folder: str, source: str) -> bool:
    """Returns whether there was anything to do."""
    with disk.lock(_file(host) + ".lock"):
        mounted = _mount(folder, source, host)
        _save(host, work, {**listed(host, work), folder: source})
    return mounted


def keep_only(host: Host, work: str, folders: list[str]) -> None:
    with disk.lock(_file(host) + ".lock"):
        mounts = listed(host, work)
        if unwanted := mounts.keys() - set(folders):
            for folder in unwanted:
                _unmount(folder)
                del mounts[folder]
            _save(host, work, mounts)


def remove_all(host: Host) -> None:
    for work in disk.read_json(_file(host)) or {}:
        keep_only(host, work, [])


def restore(host: Host, work: str) -> None:
    """A mount that cannot come back must not lock the user out. `setup` says what is wrong."""
    for folder, source in listed(host, work).items():
        if not os.path.ismount(folder):
            with disk.lock(_file(host) + ".lock"):
                try:
                    _mount(folder, source, host)
                except (Failure, OSError) as error:
                    print(error, flush=True)


def _mount(folder: str, source: str, host: Host) -> bool:
    if os.path.ismount(folder):
        return False
    if _is_dead(folder):
        _unmount(folder)
    os.makedirs(folder, exist_ok=True)
    if os.listdir(folder):
        raise Failure("failed", f"{folder} holds files that a mount would hide. Move it away")
    if not shutil.which("sshfs"):
        raise Failure("failed", "sshfs is not installed")
    remote = f"{names.full_name(host, 0)}:{source}"
    argv = ["sshfs", "-F", names.config_path(host), "-o", _OPTIONS, remote, folder]
    for attempt in range(_TRIES):
        with tempfile.TemporaryFile() as log:  # not a pipe: sshfs leaves ssh running on it
            done = subprocess.run(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
            log.seek(0)
            said = "; ".join(log.read().decode(errors="replace").splitlines())
        if not done.returncode:
            return True
        # sshd turns some away when many log in at once, and ssh does not always say so.
        if "kex_exchange" not in said and not said.startswith("read: Connection reset"):
            break
        time.sleep((attempt + 1) * os.urandom(1)[0] / 256)
    raise Failure("failed", f"could not mount {folder} from worker 0: {said}")


def _is_dead(folder: str) -> bool:
    try:
        os.stat(folder)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED, errno.EIO)
    return False


def _unmount(folder: str) -> None:
    program = shutil.which("fusermount3") or shutil.which("fusermount")
    subprocess.run([program, "-uz", folder] if program else ["umount", folder], capture_output=True)


def _save(host: Host, work: str, mounts: dict[str, str]) -> None:
    disk.write_json(_file(host), {**(disk.read_json(_file(host)) or {}), work: mounts})


def _file(host: Host) -> str:
    return os.path.join(host.folder, "mounts.json")
