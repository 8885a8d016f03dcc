"""What every operation on a connected pod works with."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from onepod.base import disk
from onepod.config.env import resolve_env
from onepod.link.client import Link
from onepod.model.errors import UsageError
from onepod.model.pods import PodInfo
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.model.workers import Workers, select_workers
from onepod.protocol import messages as m
from onepod.providers.registry import cloud_project

if TYPE_CHECKING:
    from onepod.model.jobs import Command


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

    def local_homes(self) -> dict[int, str]:
        """The home folders of the workers that are this very machine."""
        return dict(disk.read_json(os.path.join(self.link.folder, "local.json")) or ())

    def mirrors(self) -> list[int]:
        """The workers to sync. Where the project is itself the work folder, it is left alone."""
        root, skipped = self.project.root, set()
        for worker, home in self.local_homes().items():
            work = os.path.join(home, self.work)
            if os.path.isdir(work) and os.path.samefile(work, root):
                skipped.add(worker)
            elif root.startswith(work + os.sep):
                raise UsageError(
                    f"the project lies inside {work}, which is worker {worker}'s work folder",
                    "Syncing would mix the two. Rename one of them.",
                )
        return [worker for worker in self.workers if worker not in skipped]

    def select(self, workers: Workers) -> tuple[int, ...]:
        return select_workers(workers, self.info.hosts)

    def command_args(self, command: Command, env: Mapping[str, str] | None = None) -> m.Command:
        """What an agent needs to run a command."""
        words = [command] if isinstance(command, str) else [os.fspath(word) for word in command]
        if not words or not words[0].strip():
            raise UsageError("there is no command to run", "Give one after --, as in: -- hostname")
        variables, secrets = resolve_env(
            self.project, env, self.realm, cloud_project(self.info.place)
        )
        if any("\0" in text for text in (*words, *variables.values())):
            raise UsageError("a command or a variable holds a NUL character, which none can")
        return {
            "command": command if isinstance(command, str) else words,
            "work": self.work,
            "env": variables,
            "secrets": secrets,
            "defaults": self._defaults(),
        }

    def users_command(self, command: Command, env: Mapping[str, str] | None = None) -> m.Command:
        """The same for the user's own commands, which run in the project's image if it has one."""
        args = self.command_args(command, env)
        if self.project.setup.image:
            args["image"] = self.project.setup.image
        return args

    def _defaults(self) -> dict[str, str | list[str]]:
        """Variables that hosts set unless the user has. A list has a value for each worker."""
        type = self.info.type or self.project.pod.type
        defaults: dict[str, str | list[str]] = {"ONEPOD_TYPE": type} if type else {}
        if self.project.pod.legacy_env:
            from onepod.hosts.legacy import legacy_variables

            defaults.update(legacy_variables(type, self.info.hosts))
        return defaults


def new_session(realm: Realm, info: PodInfo, project: Project, progress: Progress) -> Session:
    return Session(realm, info, project, progress, Link(realm.pod_folder(info.place.name)))
