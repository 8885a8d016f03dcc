"""What every operation on a connected pod works with."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from onepod.agent.wire import Json
from onepod.link.client import Link
from onepod.spec.env import resolve_env
from onepod.spec.errors import UsageError
from onepod.spec.pods import PodInfo
from onepod.spec.progress import Progress
from onepod.spec.project import Project
from onepod.spec.realm import Realm
from onepod.spec.workers import select_workers

Command = str | Sequence[str]
Workers = str | int | Iterable[int]  # "all", "0,2-3", "slice:1", or numbers


class Session(NamedTuple):
    realm: Realm
    info: PodInfo  # as it was when this machine last asked
    project: Project
    progress: Progress
    link: Link

    @property
    def workers(self) -> range:
        return range(len(self.info.hosts))

    @property
    def work(self) -> str:
        """The work folder, relative to the home folder of a host."""
        return os.path.basename(self.project.root)

    def select(self, workers: Workers) -> tuple[int, ...]:
        return select_workers(workers, self.info.hosts)

    def command_args(self, command: Command, env: Mapping[str, str] | None = None) -> Json:
        """What an agent needs to run a command."""
        words = [command] if isinstance(command, str) else [os.fspath(word) for word in command]
        if not words or not words[0].strip():
            raise UsageError("there is no command to run", "Give one after --, as in: -- hostname")
        variables, secrets = resolve_env(self.project, env)
        if any("\0" in text for text in (*words, *variables.values())):
            raise UsageError("a command or a variable holds a NUL character, which none can")
        return {
            "command": command if isinstance(command, str) else words,
            "work": self.work,
            "env": variables,
            "secrets": secrets,
        }
