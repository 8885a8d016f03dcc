"""A pod's life in the cloud: creating, finding, connecting and deleting it."""

from __future__ import annotations

import getpass
import os
import re
import time
from collections.abc import Iterable
from typing import IO, NamedTuple

from onepod.agent import disk
from onepod.link.enrol import enrol, public_keys
from onepod.link.failures import Unreached
from onepod.pod import capacity, known
from onepod.providers import get_provider
from onepod.providers.base import Request
from onepod.spec.errors import (
    AccessError,
    CloudError,
    LinkError,
    NotFoundError,
    OnepodError,
    UsageError,
    did_you_mean,
)
from onepod.spec.pods import Place, PodInfo, PodSpec
from onepod.spec.progress import Progress
from onepod.spec.realm import Realm
from onepod.store.pods import PodRecord, forget_pod, list_pods, load_pod, save_pod

_BEST_FIRST = ("ready", "creating", "queued", "preempted", "failed", "deleting")
_ALIVE = _BEST_FIRST[:3]


class PodGone(CloudError):
    """The cloud says that the pod is no longer the one that was connected to."""


class Plan(NamedTuple):
    spec: PodSpec  # with every default filled in
    requests: list[Request]


def owner() -> str:
    """Who this is, as a label's value. Pods of other owners are never deleted or reused."""
    name = os.environ.get("ONEPOD_OWNER") or getpass.getuser()
    return re.sub(r"[^a-z0-9_-]", "-", name.lower())[:63]


def plan(realm: Realm, spec: PodSpec) -> Plan:
    provider = get_provider(spec.provider, realm)
    spec = provider.complete(spec)
    return Plan(spec, provider.plan(spec, owner()))


def obtain(realm: Realm, spec: PodSpec, progress: Progress) -> tuple[PodInfo, bool]:
    """A ready pod, and whether it is new. It is created only if need be."""
    with _lock(realm, spec.name, progress):
        record = load_pod(realm, spec.name)
        if record and record.adopted:
            return locate(realm, spec.name), False
        spec, requests = plan(realm, spec)
        provider = get_provider(spec.provider, realm)
        places = [*(record.places if record else ()), *(request.place for request in requests)]
        if record is None:
            places += [i.place for i in provider.discover(spec.project) if _is_mine(i, spec.name)]
        places = list(dict.fromkeys(places))
        found = _describe(realm, places)
        for info in found:
            _check_reusable(info, spec)
        alive = [info.place for info in found if info.state in _ALIVE]
        for info in found:
            if info.place not in alive:
                progress.waiting(f"deleting the {info.state} pod in {info.place.zone}")
                provider.delete(info.place)
        is_new = not any(info.state == "ready" for info in found)
        created = record.created if record and alive else time.time()
        save_pod(realm, PodRecord(spec, tuple(places), created))  # before anything can bill
        try:
            wanted = [request for request in requests if is_new and request.place not in alive]
            info = capacity.acquire(provider, spec, wanted, alive, progress)
        except BaseException:
            if not _describe(realm, places):
                _forget(realm, spec.name)
            raise
        save_pod(realm, PodRecord(spec, (info.place,), created))
        return info, is_new


def connect(realm: Realm, info: PodInfo, progress: Progress) -> PodInfo:
    """Gets this machine into a pod, and remembers the way."""
    name = info.place.name
    _check_ready(info)
    with _lock(realm, name, progress):
        earlier = known.recall(realm, name)
        if earlier and earlier.uid != info.uid:
            known.forget(realm, name)
        progress.waiting("getting SSH access")
        access = get_provider(info.place.provider, realm).access(info, *public_keys(realm, name))
        enrol(realm, name, access, progress)
        known.remember(realm, info)
    return info


def reconnect(realm: Realm, info: PodInfo, error: Unreached, progress: Progress) -> PodInfo:
    """Connects anew if that can mend `error`. Otherwise raises it, or a better reason."""
    try:
        now = locate(realm, info.place.name)
    except CloudError:
        raise error from None  # this machine may be the one that is off the network
    _check_ready(now)
    if now.uid != info.uid:
        progress.note(f"{info.place.name} was created anew. It may need: onepod setup")
    elif now.hosts == info.hosts and error.kind != "denied":
        raise error
    return connect(realm, now, progress)


def locate(realm: Realm, name: str, project: str = "") -> PodInfo:
    """What the cloud says now of the pod with this name."""
    if found := _find(realm, name, project):
        return found[0]
    if load_pod(realm, name) or known.recall(realm, name):
        raise NotFoundError(f"{name} no longer exists", "Create it again with: onepod up")
    hint = did_you_mean(name, (record.spec.name for record in list_pods(realm)))
    raise NotFoundError(f"there is no pod named {name}", hint or "Create it with: onepod up")


def survey(realm: Realm, project: str = "", progress: Progress | None = None) -> list[PodInfo]:
    """This user's pods: those in the database, and any others that the cloud has."""
    records = list_pods(realm)
    found = _describe(realm, (place for record in records for place in record.places))
    try:
        labelled = get_provider(PodSpec().provider, realm).discover(project)
    except (UsageError, AccessError) as error:
        if not records and isinstance(error, AccessError):
            raise
        labelled = []
        if progress and isinstance(error, AccessError):
            progress.note(f"Only pods made from here are listed: {error.message}")
    found += [info for info in labelled if info.owner == owner()]
    return sorted({info.place: info for info in found}.values(), key=lambda i: i.place.name)


def take_down(realm: Realm, name: str, progress: Progress, project: str = "") -> list[PodInfo]:
    """Deletes everything of that name that is this user's. Returns what there was."""
    with _lock(realm, name, progress):
        found = _find(realm, name, project)
        if not found and not load_pod(realm, name):
            locate(realm, name, project)  # raises
        for info in found:
            progress.waiting(f"deleting {name} in {info.place.zone}")
            get_provider(info.place.provider, realm).delete(info.place)
        _forget(realm, name)
        return found


def forget_provided(realm: Realm, provider: str) -> None:
    """Drops what this machine knows of a provider's pods, which are known to be gone."""
    for record in list_pods(realm):
        if record.spec.provider == provider:
            _forget(realm, record.spec.name)


def explain_outage(realm: Realm, info: PodInfo) -> None:
    """Raises if the cloud knows why a pod does not answer."""
    try:
        now = get_provider(info.place.provider, realm).describe(info.place)
    except OnepodError:
        return  # this machine may be the one that is off the network
    name = info.place.name
    if now is None or now.uid != info.uid:
        raise PodGone(f"{name} was deleted", "Create it again with: onepod up")
    _check_ready(now)


def _check_ready(info: PodInfo) -> None:
    name = info.place.name
    if info.state in ("queued", "creating"):
        raise LinkError(f"{name} is not ready: it is {info.state}", "Wait for it with: onepod up")
    if info.state != "ready":
        what = {"preempted": "was preempted", "failed": "has failed"}.get(info.state)
        raise PodGone(
            f"{name} {what or 'is being deleted'}",
            info.detail,
            "Replace it with `onepod up`, or remove it with `onepod down`.",
        )


def _find(realm: Realm, name: str, project: str) -> list[PodInfo]:
    if record := load_pod(realm, name):
        found = _describe(realm, record.places)
        return [info for info in found if record.adopted or _is_mine(info, name)]
    if info := known.recall(realm, name):
        return [now for now in _describe(realm, [info.place]) if _is_mine(now, name)]
    return _best_first(info for info in survey(realm, project) if _is_mine(info, name))


def _describe(realm: Realm, places: Iterable[Place]) -> list[PodInfo]:
    found = (get_provider(place.provider, realm).describe(place) for place in places)
    return _best_first(info for info in found if info)


def _best_first(found: Iterable[PodInfo]) -> list[PodInfo]:
    return sorted(found, key=lambda info: _BEST_FIRST.index(info.state))


def _is_mine(info: PodInfo, name: str) -> bool:
    return info.place.name == name and info.owner == owner()


def _check_reusable(info: PodInfo, spec: PodSpec) -> None:
    where = f"{spec.name} exists in {info.place.zone}"
    if info.owner != owner():
        whose = f"belongs to {info.owner}" if info.owner else "was not made by onepod"
        raise UsageError(f"{where} and {whose}", "Choose another name.")
    slices = len({host.slice for host in info.hosts}) or spec.slices
    if info.state in _ALIVE and (info.type, slices) != (spec.type, spec.slices):
        raise UsageError(
            f"{where} as {slices} x {info.type}, not {spec.slices} x {spec.type}",
            f"Choose another name, or delete it first with: onepod down {spec.name}",
        )


def _forget(realm: Realm, name: str) -> None:
    known.forget(realm, name)
    forget_pod(realm, name)


def _lock(realm: Realm, name: str, progress: Progress) -> IO[bytes]:
    """One command at a time creates or deletes a pod."""
    os.makedirs(realm.folder, 0o700, exist_ok=True)
    os.makedirs(os.path.join(realm.folder, "locks"), exist_ok=True)
    path = os.path.join(realm.folder, "locks", name)
    try:
        return disk.lock(path, wait=False)
    except BlockingIOError:
        progress.waiting(f"waiting for another onepod command that is changing {name}")
        return disk.lock(path)
