"""The buckets and disks that this host mounts.

They are listed in a file and looked at before each command, so they come back after a reboot.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from typing import IO, TYPE_CHECKING, Callable

from onepod.base import disk
from onepod.protocol import messages as m
from onepod.protocol.request import Failure

if TYPE_CHECKING:
    from onepod.agent.host import Host

_SECONDS = 300


def listed(host: Host) -> dict[str, dict[str, m.Volume]]:
    """By work folder, and then by where each is mounted."""
    return dict(disk.read_json(_file(host)) or {})


def change(
    host: Host, work: str, wanted: dict[str, m.Volume], claim: Callable[[str], IO[bytes]]
) -> bool:
    """Returns whether anything was mounted or unmounted. `claim` keeps jobs off the host."""
    with disk.lock(_file(host) + ".lock"):
        works = listed(host)
        before = works.pop(work, {})
        others = {folder: v["name"] for each in works.values() for folder, v in each.items()}
        for folder, volume in wanted.items():
            if others.get(folder, volume["name"]) != volume["name"]:
                raise Failure("failed", f"another project has {others[folder]} at {folder}")
            if folder not in before and folder not in others and os.path.ismount(folder):
                raise Failure("failed", f"something else is mounted at {folder}")
        kept = {f for f in wanted if f in before and before[f]["name"] == wanted[f]["name"]}
        if gone := before.keys() - kept - others.keys():
            with claim(host.folder):  # a job would write on, to the boot disk
                for folder in gone:
                    _unmount(host, folder)
        if wanted != before:
            disk.write_json(_file(host), {**works, work: wanted})
        mounted = [_mount(host, folder, volume) for folder, volume in wanted.items()]
    return bool(gone) or any(mounted)


def restore(host: Host, work: str) -> None:
    for folder, volume in listed(host).get(work, {}).items():
        if not os.path.ismount(folder):
            with disk.lock(_file(host) + ".lock"):
                _mount(host, folder, volume)


def refuse_sync(host: Host, work: str, paths: list[str]) -> None:
    """A mount stays until set-up removes it. A sync would move what it holds to the boot disk."""
    for folder, volume in listed(host).get(work, {}).items():
        inside = os.path.relpath(folder, f"{host.home}/{work}")
        if any(f"{path}/".startswith(f"{inside}/") for path in paths):
            raise Failure(
                "failed",
                f"the sync would write to {volume['name']}, which is still mounted at {inside}. "
                "Unmount it with `onepod setup`, or put its [[mount]] back",
            )


def _mount(host: Host, folder: str, volume: m.Volume) -> bool:
    failure = f"could not mount {volume['name']} at {folder}"
    return _run(host, volume["command"], folder, failure).endswith("mounted")


def _unmount(host: Host, folder: str) -> None:
    script = 'mountpoint -q "$FOLDER" || exit 0; sudo -n umount "$FOLDER"'
    _run(host, ["sh", "-c", script], folder, f"could not unmount {folder}")


def _run(host: Host, command: list[str], folder: str, failure: str) -> str:
    with tempfile.TemporaryFile() as log:  # not a pipe: gcsfuse stays behind
        try:
            status = subprocess.run(
                command,
                env={**host.profiles.login().variables, "FOLDER": folder},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                timeout=_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise Failure("failed", f"{failure} in {_SECONDS} s") from None
        log.seek(0)
        said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    if status:
        raise Failure("failed", f"{failure}: {said}")
    return said


def _file(host: Host) -> str:
    return os.path.join(host.folder, "volumes.json")
