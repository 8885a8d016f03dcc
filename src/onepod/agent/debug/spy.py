"""Reads the stacks of processes with py-spy, which is kept beside the agent."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Mapping, Sequence

from onepod.agent import tools
from onepod.agent.debug.members import read
from onepod.agent.host import Host
from onepod.base import processes
from onepod.protocol import messages as m

_REQUIREMENT = "py-spy>=0.4.1,<0.5"
_FOLDER = ".onepod/tools/py-spy-0.4"
_DUMP_SECONDS = 10
_AT_ONCE = 16
_MOST_PROCESSES, _MOST_FRAMES = 256, 200
_PYTHON = re.compile(rb"/(lib)?python\d[\d.]*[a-z]?(\.so[\d.]*)?( \(deleted\))?\n")
# onepod's own threads
_HOOK = re.compile(
    r"/agent/hooks/onepod_\w+\.py:(\w+\.)?(_serve|_await_stop)$|/onepod/base/threads\.py:"
)
_DENIED = re.compile("permission denied|operation not permitted", re.IGNORECASE)
_installing = threading.Lock()


def stacks_of(host: Host, pids: Sequence[int], native: bool) -> tuple[list[m.Stack], str]:
    """Python's come first. The text says why some are missing."""
    pythons = [pid for pid in pids if _is_python(pid)][:_MOST_PROCESSES]
    spy, trouble = program(host) if pythons else ("", "")
    login = host.profiles.login().variables
    work = _work_folder(host.home, pids)

    def look(pid: int) -> list[m.Stack]:
        nonlocal trouble
        try:
            if spy and (found := _parse(_dump(spy, pid, native, login), pid, work)):
                return found
        except tools.Failed as error:
            if not processes.is_alive(pid):
                return []
            trouble = str(error)
        return [_from_outside(pid)]

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        stacks = [stack for found in pool.map(look, pythons) for stack in found]
    # A shell or launcher that waits for its children says nothing that they do not.
    others = [pid for pid in pids if pid not in pythons and not processes.descendants(pid)]
    return stacks + list(map(_from_outside, others[:_MOST_PROCESSES])), trouble


def program(host: Host) -> tuple[str, str]:
    """py-spy's path, after installing it if need be. Or "", and why."""
    folder, login = f"{host.home}/{_FOLDER}", host.profiles.login().variables
    path = os.pathsep.join([login.get("PATH", os.defpath), f"{host.home}/.onepod/bin"])
    with _installing:
        try:
            if not os.path.exists(f"{folder}/bin/py-spy"):
                tools.install(folder, [_REQUIREMENT], {**login, "PATH": path})
        except (OSError, tools.Failed) as error:
            if own := shutil.which("py-spy", path=path):
                return own, ""
            return "", (
                f"py-spy could not be installed ({error}). Hosts need a package index for "
                "that, or a py-spy on their PATH."
            )
    return f"{folder}/bin/py-spy", ""


def _dump(spy: str, pid: int, native: bool, variables: Mapping[str, str]) -> str:
    # Only native frames need a pause, which a process that is stuck in a driver never reaches.
    argv = [spy, "dump", "--json", "--full-filenames", f"--pid={pid}"]
    argv.append("--native" if native else "--nonblocking")
    seconds = _DUMP_SECONDS * (6 if native else 1)
    tries = 3  # a stack that moves while it is read may make no sense
    while True:
        try:
            return tools.run(argv, variables, seconds)
        except tools.Failed as error:
            if _DENIED.search(str(error)) and argv[0] == spy:  # Ubuntu's ptrace_scope is 1
                argv = ["sudo", "-n", "timeout", str(seconds), *argv]
                tries = 3
            elif (tries := tries - 1) == 0 or isinstance(
                error.__cause__, subprocess.TimeoutExpired
            ):
                if argv[0] == spy:
                    raise tools.Failed(f"py-spy cannot read a process: {error}") from None
                raise tools.Failed(
                    f"py-spy may not read the job's memory, and failed with sudo ({error}). "
                    "It needs sudo with no password, or kernel.yama.ptrace_scope = 0."
                ) from None


def _parse(text: str, pid: int, work: str) -> list[m.Stack]:
    try:
        threads: list[dict[str, Any]] = json.loads(text)
    except ValueError:
        raise tools.Failed("py-spy gave no stacks") from None
    threads = [
        thread
        for thread in threads
        if thread["frames"]
        and not any(_HOOK.search(f"{f['filename']}:{f['name']}") for f in thread["frames"])
    ]
    # py-spy lists the newest first, and cannot always tell names and ids.
    threads.reverse()
    threads.sort(key=lambda t: t["os_thread_id"] != pid and t["thread_name"] != "MainThread")
    return [
        {"main": not n, "frames": [_place(f, work) for f in thread["frames"][:_MOST_FRAMES]]}
        for n, thread in enumerate(threads)
    ]


def _place(frame: Mapping[str, Any], work: str) -> m.Place:
    """With a path that is the same on every host, and tells libraries from the user's code."""
    file, function = frame["filename"], frame["name"]
    if library := re.search(r".*/(?:site|dist)-packages/(.*)", file):
        file = f"site-packages/{library[1]}"
    elif library := re.search(r"/lib(?:64)?/(python3\.\d+t?/.*)", file):
        file = library[1]
    else:
        for folder, short in ((work, ""), (os.path.expanduser("~"), "~/")):
            for form in (f"{folder}/", f"{os.path.realpath(folder)}/"):
                file = short + file[len(form) :] if file.startswith(form) else file
    # An address differs from host to host.
    function = "?" if re.fullmatch("0x[0-9a-f]+", function) else function
    return {"function": function, "file": file, "line": frame["line"]}


def _work_folder(home: str, pids: Sequence[int]) -> str:
    """The folder in `home` that the job is in, even if it has gone further down."""
    for pid in pids:
        with contextlib.suppress(OSError):
            inside = os.path.relpath(os.readlink(f"/proc/{pid}/cwd"), os.path.realpath(home))
            if not inside.startswith("."):
                return f"{home}/{inside.partition('/')[0]}"
    return home


def _is_python(pid: int) -> bool:
    if maps := read(pid, "maps"):
        return bool(_PYTHON.search(maps))
    return read(pid, "comm").startswith(b"python")  # another user's


def _from_outside(pid: int) -> m.Stack:
    """Only the program's name: its arguments may hold a secret."""
    name = read(pid, "comm").decode(errors="replace").strip()
    state = read(pid, "stat").rpartition(b") ")[2][:1]
    name += {b"D": " [waiting for a disk or device]", b"T": " [stopped]"}.get(state, "")
    return {"main": True, "frames": [{"function": name or "?", "file": "", "line": 0}]}
