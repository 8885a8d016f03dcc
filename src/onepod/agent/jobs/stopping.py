"""Asks a job's processes to end, in the order in which a checkpoint can still be written.

A program needs its data loaders, and whatever reads its output, until it has saved. They die of
SIGTERM, so they get it only when it has ended.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
from typing import TYPE_CHECKING, Callable

from onepod.agent import devices
from onepod.base import disk, processes

if TYPE_CHECKING:
    from onepod.protocol import messages as m

_SHELLS = ("bash", "dash", "sh", "zsh")


class Stopper:
    """`folder` is the job's record, and `members` lists its processes."""

    def __init__(self, folder: str, members: Callable[[], set[int]]) -> None:
        self._folder, self._members = folder, members
        self._notice = disk.lock(f"{folder}/stop")  # the hook in a JAX program waits for it
        self._notice.truncate(0)
        self._told: set[int] = set()
        self._awaited: set[int] = set()
        self._later: set[int] = set()

    def announce(self, stop: m.Stop | None = None) -> None:
        if not self._notice.closed:
            with contextlib.suppress(OSError), self._notice:
                self._notice.write(json.dumps(stop or {}).encode())

    def outcome(self) -> m.HookOutcome:
        """What the job's latest JAX program has said of its end."""
        said: m.HookOutcome | None = disk.read_json(f"{self._folder}/outcome")
        return said or {}

    def holds_chips(self) -> bool:
        return not self._members().isdisjoint(devices.holders().values())

    def all_were_told(self) -> None:
        self._told = self._members()

    def step(self) -> None:
        """Signals those whose turn has come. To be called until none is left."""
        if any(map(processes.is_alive, self._awaited)):
            return
        self._later = set(filter(processes.is_alive, self._later))
        # What a shell's trap has started is left alone for as long as that shell lives.
        if not self._later and any(map(processes.is_alive, self._told)):
            return
        holders = set(devices.holders().values())
        waiting = self._later or self._members() - self._told
        shells = set(filter(_is_shell, waiting))
        programs = waiting - shells
        first = programs & holders or programs
        below = {pid for program in first for pid in processes.descendants(program)}
        self._awaited = first - below
        # A shell comes with them, or it would go on to its next command.
        processes.send_signal(now := self._awaited | shells - below, signal.SIGTERM)
        self._told |= now
        self._later = waiting - now


def _is_shell(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).partition(" ")[0] in _SHELLS
    return False
