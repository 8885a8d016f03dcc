"""The agent as one zip file, named by its content so that client and agent never differ."""

from __future__ import annotations

import os

from onepod.base import CODE

# Standard library only, Python 3.8 and later. cluster is for programs on the hosts.
PACKAGES = ("base", "protocol", "agent", "cluster")


def sources() -> list[str]:
    """The agent's files, relative to CODE."""
    found = ["onepod/__init__.py"]
    folders = [f"onepod/{name}" for name in PACKAGES]
    while folders:
        folder = folders.pop()
        for name in os.listdir(os.path.join(CODE, folder)):
            if name.endswith(".py"):
                found.append(f"{folder}/{name}")
            elif name.isalpha():
                folders.append(f"{folder}/{name}")
    return sorted(found)


def stamp() -> str:
    """Changes when onepod is upgraded. Much cheaper than the version."""
    total = sum(os.stat(f"{CODE}/{path}").st_mtime_ns for path in sources())
    return f"{total % 0xFFFFFFFB:08x}"


def read() -> dict[str, bytes]:
    files = {}
    for path in sources():
        with open(os.path.join(CODE, path), "rb") as file:
            files[path] = file.read()
    return files


def version(files: dict[str, bytes]) -> str:
    import hashlib

    parts = (f"{path}\0{len(source)}\0".encode() + source for path, source in files.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def pack(files: dict[str, bytes]) -> bytes:
    import io
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for path, source in files.items():
            bundle.writestr(path, source)
    return buffer.getvalue()
