"""Finds the programs that people have left running on a host: anyone's, in a container too.

The system's services do not count, nor what only carries a login, nor a shell at its prompt.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import subprocess
import time
from typing import Iterator, Mapping, NamedTuple, Sequence

from onepod.agent import setups
from onepod.agent.devices import listing, read
from onepod.base.machine import host_root
from onepod.base.processes import MARK

_SHELLS = ("bash", "dash", "sh", "zsh", "fish")
_OF_A_LOGIN = re.compile(
    r"sshd.*|systemd.*|\(sd-\w+\)|tmux.*|(?i:screen)|zellij|mosh-server|sftp-server|sudo|su|login"
    r"|\w+-agent|dirmngr|dbus-.*|pipewire.*|cron|conmon|catatonit|snap.*|gitstatusd.*"
)
_MOUNTS = ("gcsfuse", "sshfs")
_OURS = re.compile(r"; from onepod\.|import sys;exec\(sys\.stdin\.buffer\.read")
_SERVICE = re.compile(r":/(init\.scope|system\.slice/\S+\.service)")
_RUNS_PEOPLES = re.compile(r"/(onepod-|run-|cron|atd|ssh|google-startup-scripts)[^/]*\.service")
_CONTAINER = re.compile(r"docker[-/]([0-9a-f]{64})")
# The TPU API's images run their runtime and its monitoring in containers.
_GOOGLES = re.compile(r"gcr\.io/cloud-tpu-v2-images/(?!\S*(jax|vllm|pax|torch))")
_BOOT_SECONDS = 600
_PSEUDO_TERMINAL = 136
_images: dict[str, str] = {}  # by container


class Process(NamedTuple):
    pid: int
    parent: int
    uid: int
    name: str
    argv: Sequence[str]
    group: str  # its lines of /proc/PID/cgroup
    started: float  # seconds after boot
    terminal: int = 0  # a device number
    is_command: bool = False  # a job or command of onepod's has started it

    @property
    def is_at_prompt(self) -> bool:
        """Or is a shell that waits for what was typed there, which counts by itself."""
        words = re.sub(r"--(rcfile|init-file)\0[^\0]*", "", "\0".join(self.argv[1:])).split("\0")
        is_option = re.compile("|--.*|-[^c]*").fullmatch
        return self.name in _SHELLS and bool(self.terminal) and all(map(is_option, words))


def survey(home: str, step_began: float = math.inf) -> tuple[str, float]:
    """The oldest such program, or "", and when a key was last pressed in a terminal."""
    table = {process.pid: process for process in _processes()}
    booted = time.time() - float(read("/proc/uptime").partition(" ")[0] or 0)
    spans, own_group = [*setups.spans(home), (step_began, math.inf)], read("/proc/self/cgroup")
    typed = max((_last_key(p.terminal) for p in table.values() if p.is_at_prompt), default=0.0)
    for process in sorted(table.values(), key=lambda process: process.started):
        # A step may have started a server, whose later children are its own.
        births = [booted + p.started for p in _line(process, table) if p.group == process.group]
        is_set_ups = any(began <= min(births) <= ended for began, ended in spans)
        is_a_logins = process.group != own_group and "/session-" in process.group
        if (is_a_logins or not is_set_ups) and is_use(process, table, own_group):
            return f"process {process.pid} ({process.name})", typed
    return "", typed


def is_use(process: Process, table: Mapping[int, Process], own_group: str) -> bool:
    if _OF_A_LOGIN.fullmatch(process.name) or process.is_at_prompt or process.argv == ["cat"]:
        return False
    if _is_ours(process) or (not process.is_command and any(map(_is_ours, _line(process, table)))):
        return False
    if process.group == own_group:
        return True
    if container := _CONTAINER.search(process.group):
        image = _image(container[1])
        return not _GOOGLES.match(image) if image else process.started > _BOOT_SECONDS
    is_persons = 1000 <= process.uid < 60000 or process.uid > 65535
    is_system = _SERVICE.search(process.group) and not _RUNS_PEOPLES.search(process.group)
    return is_persons or not is_system


def _is_ours(process: Process) -> bool:
    return process.name in _MOUNTS or bool(_OURS.search(" ".join(process.argv)))


def _line(process: Process, table: Mapping[int, Process]) -> Iterator[Process]:
    """It and its ancestors, up to the shell that it was typed in."""
    yield process
    parent = table.get(process.parent)
    if parent and parent.started <= process.started and not parent.is_at_prompt:
        yield from _line(parent, table)


def _processes() -> Iterator[Process]:
    """Where several hosts are one machine, each has those that carry its root."""
    ours = f"\0ONEPOD_HOST_ROOT={host_root()}\0"
    for pid in filter(str.isdigit, listing("/proc")):
        folder = f"/proc/{pid}"
        variables = f"\0{read(f'{folder}/environ')}\0"
        if host_root() != "/" and ours not in variables:
            continue
        name, _, rest = read(f"{folder}/stat").partition("(")[2].rpartition(") ")
        argv, fields = read(f"{folder}/cmdline").rstrip("\0").split("\0"), rest.split()
        uid = re.search(r"^Uid:\s+(\d+)", read(f"{folder}/status"), re.MULTILINE)
        if uid and fields and argv != [""]:  # which the kernel's threads and zombies are
            started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
            group = read(f"{folder}/cgroup")
            process = Process(int(pid), int(fields[1]), int(uid[1]), name, argv, group, started)
            yield process._replace(terminal=int(fields[4]), is_command=f"\0{MARK}=" in variables)


def _last_key(terminal: int) -> float:
    with contextlib.suppress(OSError):
        if os.major(terminal) == _PSEUDO_TERMINAL:
            return os.stat(f"/dev/pts/{os.minor(terminal)}").st_atime
    return 0.0


def _image(container: str) -> str:
    """Empty if the engine cannot be asked."""
    if container not in _images:
        argv = ["sudo", "-n", "docker", "inspect", "--format={{.Config.Image}}", container]
        try:
            said = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
            _images[container] = said.stdout.decode(errors="replace").strip()
        except (OSError, subprocess.TimeoutExpired):
            return ""
    return _images[container]
