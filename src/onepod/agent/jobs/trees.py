"""The folder in which a job on some of a host's chips runs, so that it disturbs no other.

When the job ends, what it wrote moves to its ONEPOD_OUTPUT. If that leaves the folder as it was
built, the next job on those chips gets it as it is.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import shutil
import stat
from typing import Container, Iterable, Iterator, Mapping, Optional, Tuple

from onepod.agent import setups
from onepod.agent.files.manifest import Mark, mark_of
from onepod.base import disk

_Found = Tuple[str, Optional[Mark]]  # a path, with no mark if it is to be a link
_SMALL_BYTES = 64 << 20  # a project's file of this size is always copied
_ROOM_BYTES = 2 << 30  # for the copies of all other files
_MOST_FILES = 20_000  # a folder with more is a data set, and is linked whole


def prepare(
    stem: str, job: Mapping[str, str], files: Mapping[str, str], work: str, synced: Container[str]
) -> None:
    """`files` are the project's, as sources by path. The rest of `work` is added to them."""
    rest = dict(_rest(work, files, synced))
    seen = {path: mark and [mark[0] | 0o222, *mark[1:]] for path, mark in rest.items()}
    if not os.path.exists(f"{stem}/marks.json") or disk.read_json(f"{stem}/rest.json") != seen:
        _build(stem, job["work"], files, work, rest)
        disk.write_json(f"{stem}/rest.json", seen)
    disk.write_json(f"{stem}/job.json", job)
    root = f"{stem}/{job['work']}"
    linked = [path for path, mark in rest.items() if mark and os.path.islink(f"{root}/{path}")]
    _protect(stem, [f"{work}/{path}" for path in linked])


def _rest(work: str, files: Mapping[str, str], synced: Container[str]) -> Iterator[_Found]:
    for folder in ("", *(f"{path}/" for path, source in files.items() if _is_folder(source))):
        for path in (folder + name for name in disk.names_in(f"{work}/{folder}")):
            if path not in files and path not in synced:
                found = list(itertools.islice(_walk(work, path), _MOST_FILES))
                yield from found if len(found) < _MOST_FILES else [(path, None)]


def _walk(work: str, path: str) -> Iterator[_Found]:
    if path.endswith("__pycache__"):
        return
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(source := f"{work}/{path}")
        is_folder = stat.S_ISDIR(status.st_mode) and not os.path.ismount(source)
        is_own = (is_folder or stat.S_ISREG(status.st_mode)) and os.access(source, os.R_OK)
        yield path, mark_of(status) if is_own else None
        for name in disk.names_in(source) if is_folder and is_own else ():
            yield from _walk(work, f"{path}/{name}")


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _build(
    stem: str, name: str, files: Mapping[str, str], work: str, rest: Mapping[str, Mark | None]
) -> None:
    shutil.rmtree(stem, ignore_errors=True)
    os.makedirs(root := f"{stem}/{name}")
    sources = {**files, **{path: f"{work}/{path}" for path in rest}}
    sizes = []
    for path, source in sources.items():
        if path in rest and not rest[path]:
            os.symlink(source, f"{root}/{path}")
        elif stat.S_ISDIR((status := os.lstat(source)).st_mode):
            os.mkdir(f"{root}/{path}", status.st_mode | stat.S_IRWXU)
        else:
            sizes.append((status.st_size, path))
    room = min(_ROOM_BYTES, shutil.disk_usage(root).free // 32)
    for size, path in sorted(sizes):
        if (path in files and size <= _SMALL_BYTES) or (room := room - size) >= 0:
            shutil.copy2(sources[path], f"{root}/{path}", follow_symlinks=False)
        else:
            (os.link if path in files else os.symlink)(sources[path], f"{root}/{path}")
    disk.write_json(f"{stem}/marks.json", {p: mark_of(os.lstat(f"{root}/{p}")) for p in sources})


def _protect(stem: str, paths: Iterable[str]) -> None:
    """Files that jobs share are read-only until no job has a folder."""
    top = stem.rsplit("/", 3)[0]
    with disk.lock(f"{top}.modes.lock"):
        before = disk.read_json(f"{top}.modes.json") or {}
        modes = {**{path: os.stat(path).st_mode for path in paths}, **before}
        if modes != before:
            disk.write_json(f"{top}.modes.json", modes)
        is_used = modes and glob.glob(f"{glob.escape(top)}/*/trees/*/job.json")
        wanted = {path: mode & ~0o222 if is_used else mode for path, mode in modes.items()}
        setups.chmod(f"{top}.ctimes.json", wanted)
        if not is_used:
            disk.remove(f"{top}.modes.json")


def harvest(stem: str) -> None:
    """Does nothing unless a job has run there since."""
    if not (job := disk.read_json(f"{stem}/job.json")):
        return
    marks = disk.read_json(f"{stem}/marks.json") or {}
    root, folders = f"{stem}/{job['work']}", [""]
    while folders:
        folder = folders.pop()
        for name in disk.names_in(f"{root}/{folder}"):
            status = os.lstat(source := f"{root}/{(path := folder + name)}")
            if marks.get(path) == mark_of(status):
                del marks[path]
                folders += [f"{path}/"] if stat.S_ISDIR(status.st_mode) else []
            elif name != "__pycache__":
                move(source, f"{job['output']}/{path}")
    if marks:  # the job changed or removed these
        disk.remove(f"{stem}/marks.json")
    disk.remove(f"{stem}/job.json")
    _protect(stem, ())


def import_paths(venv: str, work: str, root: str) -> list[str]:
    """Where the packages that are installed from the folder `work` are in its copy, `root`."""
    found = []
    for file in glob.glob(f"{glob.escape(venv)}/lib/*/site-packages/*"):
        is_finder = re.search(r"/_+editable\w+\.py$", file)
        if file.endswith((".pth", ".egg-link")) or is_finder:
            with open(file, errors="surrogateescape") as text:
                paths = re.findall(re.escape(work) + r"""(/[^'"\n]*)?(?=['"\n]|$)""", text.read())
            found += [root + (os.path.dirname(path) if is_finder else path) for path in paths]
    return [path for path in dict.fromkeys(found) if os.path.isdir(path)]


def move(source: str, target: str) -> None:
    if os.path.isdir(target) and os.path.isdir(source) and not os.path.islink(source):
        for name in os.listdir(source):
            move(f"{source}/{name}", f"{target}/{name}")
        os.rmdir(source)
        return
    while os.path.lexists(target):  # from ONEPOD_OUTPUT itself, or an earlier attempt
        target += ".new"
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.move(source, target)
