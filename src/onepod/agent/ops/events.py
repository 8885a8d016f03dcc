"""Sends what has been added to TensorBoard's event files on this host."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Iterator

from onepod.agent.host import Host
from onepod.agent.jobs.records import OUTPUTS
from onepod.base import disk
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Request
from onepod.protocol.wire import PIECE

_CLOCK_SECONDS = 2.0  # by which the clock that timed a job's start may be ahead


@ops.EVENTS.handler
def events(host: Host, request: Request[m.Events, m.Appended]) -> m.Empty:
    sizes = request.args["sizes"].get(str(host.worker), {})
    for name, path in dict(_files(host, request.args)).items():
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(sizes.get(name, 0))
            while not request.cancelled.is_set() and (data := file.read(PIECE)):
                request.send({"name": name}, data)
    return {}


def _files(host: Host, args: m.Events) -> Iterator[tuple[str, str]]:
    """Names and paths. A file keeps its name when it moves to the job's output at its end."""
    if "job" not in args:
        yield from _below(host.path(args["work"], args["path"]))
        return
    output = f"{host.home}/{OUTPUTS}/{args['job'][0]}"
    folder = f"{host.home}/{args['work']}"
    for note in glob.glob(f"{glob.escape(host.folder)}/queue/snapshots/*/trees/*/job.json"):
        if (tree := disk.read_json(note) or {}).get("output") == output:
            folder = f"{os.path.dirname(note)}/{tree['work']}"
    for name, path in _below(folder, enters_mounts=False):
        with contextlib.suppress(OSError):  # other jobs write to the work folder too
            if os.path.getmtime(path) > args["job"][1] - _CLOCK_SECONDS:
                yield name, path
    yield from _below(output)


def _below(root: str, enters_mounts: bool = True) -> Iterator[tuple[str, str]]:
    for top, folders, names in os.walk(root):
        if not enters_mounts:  # which may hold a large data set
            folders[:] = [name for name in folders if not os.path.ismount(f"{top}/{name}")]
        for path in (f"{top}/{name}" for name in names if "tfevents" in name):
            if os.path.isfile(path):
                yield os.path.relpath(path, root), path
