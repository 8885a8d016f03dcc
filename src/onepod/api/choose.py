"""Which pod a command means, and a session with it. A warm command asks no cloud."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from onepod.config.podkeys import apply_settings, override
from onepod.hosts.session import Session, new_session
from onepod.lifecycle.reach import Reach
from onepod.model.errors import CloudError, NotFoundError, UsageError
from onepod.model.names import check_pod_name, pod_name_from
from onepod.model.pods import PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.providers.registry import need_hosts, traits
from onepod.store import connections

if TYPE_CHECKING:
    from onepod.jobs.base import Backend
    from onepod.jobs.supervised.backend import Supervision

Use = Literal["hosts", "jobs", "run"]  # what a session is for; some pods have only the last two


def open_session(
    realm: Realm, project: Project, name: str | None, progress: Progress, use: Use = "hosts"
) -> Session:
    name = given_name(project, name)
    if (info := connected(realm, project, name)) is None:
        from onepod.lifecycle.connect import connect
        from onepod.lifecycle.find import locate

        if spec := on_demand(realm, project, name, {}):
            if use == "hosts":
                need_hosts(spec.name, spec.provider)
            if use == "run":
                return demand(realm, project, spec, False, progress)
        name = name or (spec.name if spec else only_name(realm, project))
        info = connections.recall(realm, name)
        info = info or connect(realm, locate(realm, name, project.pod), progress)
    connections.enforce_limits(realm, info.place.name)  # it does not survive this machine's restart
    return new_session(realm, info, project, progress)


def connected(realm: Realm, project: Project, name: str | None) -> PodInfo | None:
    """The pod that is meant, if no cloud has to be asked for it."""
    name = given_name(project, name)
    names = [name] if name else connections.names(realm)
    info = connections.recall(realm, names[0]) if len(names) == 1 else None
    providers = project.pod.provider
    return None if info and providers and info.place.provider not in providers.split(",") else info


def job_list(realm: Realm, project: Project, name: str | None, progress: Progress) -> Supervision:
    """Works also when the pod is gone, for the jobs that had a supervisor or a bucket."""
    from onepod.jobs.registry import backend_of
    from onepod.jobs.supervised.backend import Supervision
    from onepod.store import journal

    pod = past_or_present(realm, project, name)

    if project.pod.bucket and not connections.recall(realm, pod):
        from onepod.lifecycle.locations.reports import take_up
        from onepod.providers.google.owner import owner
        from onepod.store.buckets import pod_folder

        with contextlib.suppress(CloudError, NotFoundError):  # what is on this machine still shows
            take_up(realm, pod, pod_folder(project.pod.bucket, owner(realm), pod))

    def backend() -> Backend:
        is_connected = connections.recall(realm, pod)
        if not is_connected and journal.ids(realm, pod) and not on_demand(realm, project, pod, {}):
            raise NotFoundError(f"{pod} is not connected")  # its journals need no cloud
        return backend_of(Reach(open_session(realm, project, pod, progress, "jobs")))

    return Supervision(realm, pod, backend, progress, project.pod.bucket)


def past_or_present(realm: Realm, project: Project, name: str | None) -> str:
    """With no name and no connected pod, the last that has left something behind."""
    from onepod.store import buckets, journal

    pod = given_name(project, name)
    if not pod and not connections.names(realm) and traits(project.pod.provider).keeps_hosts:
        pod = journal.last_pod(realm) or buckets.last_pod(realm)
    try:
        return pod or only_name(realm, project)
    except NotFoundError:
        if not project.pod.bucket:
            raise
        return wanted_spec(realm, project, None, {}).name  # as another machine has named it


def given_name(project: Project, name: str | None) -> str:
    """The pod that the user named, or ""."""
    name = (name or os.environ.get("ONEPOD_POD", "")).strip() or project.pod.name
    is_plain = name.isascii() and name.replace("-", "").isalnum() and name.islower()
    return name if is_plain else check_pod_name(name)


def only_name(realm: Realm, project: Project) -> str:
    names = connections.names(realm)
    if not traits(project.pod.provider).keeps_hosts:
        return wanted_spec(realm, project, None, {}).name
    if len(names) != 1:
        from onepod.lifecycle.find import survey
        from onepod.providers.gce import supervisor

        pods = survey(realm, project.pod)
        names = sorted({info.place.name for info in pods if not supervisor.is_one(info)})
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
    from onepod.store.pods import list_pods

    earlier = {record.spec.name: record.spec for record in list_pods(realm)}
    name = given_name(project, name)
    if not name:
        alike = [n for n, spec in earlier.items() if project.pod.provider in ("", spec.provider)]
        name = alike[0] if len(alike) == 1 else ""
        name = name or pod_name_from(os.path.basename(project.root))
    configured = {key: getattr(project.pod, key) for key in project.pod_keys}
    base = earlier.get(name, PodSpec())
    base = apply_settings(base._replace(labels=()) if "labels" in configured else base, configured)
    spec = override(base._replace(name=name), **settings)
    spec = project.with_disks(spec)
    if name in earlier and spec.type != earlier[name].type and traits(spec.provider).is_cloud:
        given = {*configured, *settings}  # what only followed from the old type does not hold
        spec = override(spec, **{key: "" for key in ("provider", "runtime") if key not in given})
    return spec


def on_demand(
    realm: Realm, project: Project, name: str | None, settings: Mapping[str, object]
) -> PodSpec | None:
    """The pod that is meant, if its hosts come with each job. It need not exist."""
    spec = wanted_spec(realm, project, name, settings)
    if traits(spec.provider).keeps_hosts:
        return None
    if info := connections.recall(realm, spec.name):
        from onepod.lifecycle.find import check_provider

        check_provider(info, spec.provider)
    return spec


def demand(
    realm: Realm, project: Project, spec: PodSpec, as_given: bool, progress: Progress
) -> Session:
    """Such a pod costs nothing, so `run` makes it unasked. One that exists keeps its shape."""
    from onepod.lifecycle.create import obtain
    from onepod.store.pods import load_pod

    record = None if as_given else load_pod(realm, spec.name)
    if record and (record.spec.type, record.spec.slices) != (spec.type, spec.slices):
        spec = spec._replace(type=record.spec.type, slices=record.spec.slices)
        progress.note(
            f"{spec.name} is {spec.slices} x {spec.type}, whatever onepod.toml says, "
            "until `onepod down`."
        )
    return new_session(realm, obtain(realm, spec, progress)[0], project, progress)
