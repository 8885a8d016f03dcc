"""gcsfuse, blkid, mount and umount for an emulated host. A mount is a link to a folder."""

from __future__ import annotations

import os
import sys
from pathlib import Path

_ROOT = Path(os.environ["ONEPOD_HOST_ROOT"])


def gcsfuse(*arguments: str) -> None:
    if "--help" in arguments:
        return
    *flags, name, folder = arguments
    # Where gcp-storage-emulator keeps each object as a file.
    source = _ROOT.parents[1] / "buckets/.cloudstorage" / name
    for flag in flags:
        source /= flag.partition("--only-dir=")[2]
    _link(source, folder)


def blkid(*arguments: str) -> None:
    if not _device(arguments[-1]).exists():
        sys.exit(f"blkid: error: {arguments[-1]}: No such file or directory")
    if "TYPE" in arguments:
        print("ext4")


def mount(*arguments: str) -> None:
    device, folder = arguments[-2:]
    if not _device(device).exists():
        sys.exit(f"mount: {folder}: special device {device} does not exist.")
    _link(_ROOT.parents[1] / "disks" / _device(device).read_text().strip(), folder)


def umount(folder: str) -> None:
    os.unlink(folder)
    os.mkdir(folder)


def _device(path: str) -> Path:
    """A file that holds the name of its disk."""
    return _ROOT / path.lstrip("/")


def _link(source: Path, folder: str) -> None:
    if not Path(folder).resolve().is_relative_to(_ROOT.resolve()):
        sys.exit("emulated hosts share this machine's folders. Give a path under ~")
    source.mkdir(parents=True, exist_ok=True)
    os.rmdir(folder)
    os.symlink(source, folder)
    with open(_ROOT / "etc/mtab", "a") as table:
        print(folder, file=table)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
