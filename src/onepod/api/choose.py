"""The ways to get a pod: choosing it by name, connecting to it, creating it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from onepod.api.pod import Pod
from onepod.config.load import load_project
from onepod.hosts.session import Command, Session, need_hosts
from onepod.link.client import Link
from onepod.model.errors import NotFoundError, UsageError
from onepod.model.pods import PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm, current_realm
from onepod.store import connections

if TYPE_CHECKING:
    from onepod.jobs.backend import Backend
    from onepod.jobs.base import Job
    from onepod.jobs.supervised.backend import JobList

Folder = str | os.PathLike[str] | None
Use = Literal["hosts", "jobs", "run"]  # what a session is for; some pods have only the last two
_USUAL = PodSpec._field_defaults["provider"]


def connect(
    name: str | None = None,
    *,
    folder: Folder = None,
    variables: Mapping[str, str] | None = None,
    emulate: bool | None = None,
    progress: Progress | None = None,
) -> Pod:
    """A pod that exists. If this machine has used it before, no cloud call is made.

    `folder` is where to look for onepod.toml, and `variables` override its [vars].
    """
    project = load_project(os.fspath(folder) if folder else None, variables)
    return Pod(open_session(current_realm(emulate), project, name, progress or Progress(), "jobs"))


def up(
    name: str | None = None,
    *,
    setup: bool = True,
    folder: Folder = None,
    variables: Mapping[str, str] | None = None,
    emulate: bool | None = None,
    progress: Progress | None = None,
    **settings: object,
) -> Pod:
    """Creates the pod unless it exists, waits for it, connects and sets it up.

    `settings` are the keys of [pod]. If this raises, a pod that it created is deleted again.
    """
    from onepod.lifecycle import create as lifecycle

    realm, progress = current_realm(emulate), progress or Progress()
    project = load_project(os.fspath(folder) if folder else None, variables)
    spec = wanted_spec(realm, project, name, settings)
    if setup:
        check_setup(project, spec)
    info, is_new = lifecycle.obtain(realm, spec, progress)
    try:
        lifecycle.connect(realm, info, progress)
        pod = Pod(new_session(realm, info, project, progress), delete_on_exit=True)
        if setup:
            pod.setup()
    except BaseException:
        if is_new:
            lifecycle.take_down(realm, spec.name, progress)
        raise
    return pod


def run(
    command: Command,
    *,
    pod: str | None = None,
    name: str = "",
    env: Mapping[str, str] | None = None,
    timeout: str | float | None = None,
    up: bool = False,
    down: bool = False,
    recover: bool = False,
    retries: int = 0,
    folder: Folder = None,
    variables: Mapping[str, str] | None = None,
    emulate: bool | None = None,
    progress: Progress | None = None,
    **settings: object,
) -> Job:
    """Hands a job to a supervisor that outlives this process, and returns at once.

    It creates the pod if `up`, replaces it after a preemption if `recover`, and deletes it at the
    end if `down`. `settings` are the keys of [pod].
    """
    from onepod.jobs.supervised.launch import Wishes, launch

    project = load_project(os.fspath(folder) if folder else None, variables)
    wishes = Wishes(
        command, name, env or {}, variables or {}, timeout, True, up, down, recover, retries
    )
    return launch(current_realm(emulate), project, pod, settings, wishes, progress or Progress())


def pods(*, project: str = "", emulate: bool | None = None) -> list[PodInfo]:
    """This user's pods, in any state, as the cloud sees them now."""
    from onepod.lifecycle.create import survey

    return survey(current_realm(emulate), project)


def down(name: str, *, project: str = "", emulate: bool | None = None) -> None:
    """Deletes a pod in whatever state it is, and returns when nothing of it is billing."""
    from onepod.config.podkeys import check_pod_name
    from onepod.lifecycle.create import take_down

    take_down(current_realm(emulate), check_pod_name(name), Progress(), project)


def open_session(
    realm: Realm, project: Project, name: str | None, progress: Progress, use: Use = "hosts"
) -> Session:
    name = given_name(project, name)
    names = [name] if name else connections.names(realm)
    info = connections.recall(realm, names[0]) if len(names) == 1 else None
    if info is None or project.pod.provider not in (_USUAL, info.place.provider):
        from onepod.api import ondemand
        from onepod.lifecycle import create as lifecycle
        from onepod.providers import backend_name

        if spec := ondemand.wanted(realm, project, name, {}):
            if use == "hosts":
                need_hosts(spec.name, spec.provider, backend_name(spec.provider))
            if use == "run":
                return ondemand.session_for(realm, project, spec, False, progress)
        name = name or (spec.name if spec else only_name(realm, project))
        info = connections.recall(realm, name) or lifecycle.connect(
            realm, lifecycle.locate(realm, name, project.pod), progress
        )
    connections.watch_idleness(
        realm, info.place.name
    )  # it does not survive a restart of this machine
    return new_session(realm, info, project, progress)


def job_list(realm: Realm, project: Project, name: str | None, progress: Progress) -> JobList:
    """Works also when the pod is gone, for the jobs that had a supervisor."""
    from onepod.jobs.supervised.backend import JobList, last_supervised_pod

    name = given_name(project, name)
    if not name and not connections.names(realm) and project.pod.provider == _USUAL:
        name = last_supervised_pod(realm)
    name = name or only_name(realm, project)

    def connect() -> Backend:
        return Pod(open_session(realm, project, name, progress, "jobs"))._backend()

    return JobList(realm, name, connect, progress)


def new_session(realm: Realm, info: PodInfo, project: Project, progress: Progress) -> Session:
    return Session(realm, info, project, progress, Link(realm.pod_folder(info.place.name)))


def given_name(project: Project, name: str | None) -> str:
    """The pod that the user named, or ""."""
    name = (name or os.environ.get("ONEPOD_POD", "")).strip() or project.pod.name
    if not (name.isascii() and name.replace("-", "").isalnum() and name.islower()):
        from onepod.config.podkeys import check_pod_name

        check_pod_name(name)
    return name


def only_name(realm: Realm, project: Project) -> str:
    names = connections.names(realm)
    if project.pod.provider != _USUAL:
        from onepod.api import ondemand

        if spec := ondemand.wanted(realm, project, None, {}):
            return spec.name
    if len(names) != 1:
        from onepod.lifecycle.create import survey

        names = sorted({info.place.name for info in survey(realm, project.pod)})
    if not names:
        notes = (
            connections.deletion_note(realm, name) for name in connections.deleted_names(realm)
        )
        raise NotFoundError(
            "there is no pod", *notes, "Create one with: onepod up --type v4-8 --zone ZONE"
        )
    if len(names) > 1:
        raise UsageError(
            f"there are several pods: {', '.join(names)}",
            "Name one with -p NAME, ONEPOD_POD, or name in [pod] of onepod.toml.",
        )
    return names[0]


def wanted_spec(
    realm: Realm, project: Project, name: str | None, settings: Mapping[str, object]
) -> PodSpec:
    """Flags, over onepod.toml, over what the pod was created with."""
    from onepod.config.podkeys import apply_settings, override, pod_name_from
    from onepod.store.pods import list_pods

    earlier = {record.spec.name: record.spec for record in list_pods(realm)}
    name = given_name(project, name)
    if not name:
        alike = [
            n for n, spec in earlier.items() if project.pod.provider in (_USUAL, spec.provider)
        ]
        name = alike[0] if len(alike) == 1 else ""
        name = name or pod_name_from(os.path.basename(project.root))
    configured = {key: getattr(project.pod, key) for key in project.pod_keys}
    base = earlier.get(name, PodSpec())
    base = apply_settings(base._replace(labels=()) if "labels" in configured else base, configured)
    return override(base._replace(name=name), **settings)


def check_setup(project: Project, spec: PodSpec) -> None:
    """Finds what would make set-up fail before there is a pod to pay for."""
    from onepod.config.env import resolve_env
    from onepod.hosts.setup.actions import plan
    from onepod.model.accelerators import parse_accelerator
    from onepod.model.workers import select_workers

    resolve_env(project)
    actions = plan(project, "")
    if spec.type:
        hosts = parse_accelerator(spec.type).planned_hosts(spec.slices)
        for action in actions:
            select_workers(action.workers, hosts)
