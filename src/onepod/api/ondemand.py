"""Pods whose hosts come with each job. One costs nothing, so `run` makes it without being asked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from onepod.api import choose as api
from onepod.hosts.session import Session
from onepod.jobs.backend import scheduler_of
from onepod.lifecycle import create as lifecycle
from onepod.model.pods import AGENT, PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.providers import backend_name
from onepod.store import connections
from onepod.store.pods import load_pod

if TYPE_CHECKING:
    from onepod.jobs.supervised.launch import Wishes


def wanted(
    realm: Realm, project: Project, name: str | None, settings: Mapping[str, object]
) -> PodSpec | None:
    """The pod that is meant, if it is of this kind. It need not exist."""
    spec = api.wanted_spec(realm, project, name, settings)
    if backend_name(spec.provider) == AGENT:
        return None
    if info := connections.recall(realm, spec.name):
        lifecycle.check_provider(info, spec.provider)
    return spec


def session_for(
    realm: Realm, project: Project, spec: PodSpec, as_given: bool, progress: Progress
) -> Session:
    """Like any pod, one that exists keeps its shape unless `up` asks for another."""
    record = None if as_given else load_pod(realm, spec.name)
    if record and (record.spec.type, record.spec.slices) != (spec.type, spec.slices):
        spec = spec._replace(type=record.spec.type, slices=record.spec.slices)
        progress.note(
            f"{spec.name} is {spec.slices} x {spec.type}, whatever onepod.toml says, "
            "until `onepod down`."
        )
    return api.new_session(realm, lifecycle.obtain(realm, spec, progress)[0], project, progress)


def plan(
    realm: Realm, project: Project, spec: PodSpec, wishes: Wishes, progress: Progress
) -> lifecycle.Plan:
    """Every request for the pod and for one job."""
    made = lifecycle.plan(realm, spec)
    hosts, backend = tuple(made.kind.planned_hosts(spec.slices)), backend_name(spec.provider)
    info = PodInfo(made.requests[0].place, "queued", spec.type, hosts, backend=backend)
    scheduler = scheduler_of(api.new_session(realm, info, project, progress))
    return made._replace(requests=[*made.requests, *scheduler.plan(made.spec, wishes)])
