"""A pod's life in the cloud: creating, finding, connecting and deleting it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterable
from functools import partial
from typing import IO, NamedTuple

from onepod import background
from onepod.base import disk
from onepod.base.polling import polls
from onepod.lifecycle import capacity, removal
from onepod.link.enrol import enrol, public_keys
from onepod.link.failures import Unreached
from onepod.model.accelerators import Accelerator, parse_accelerator
from onepod.model.errors import (
    AccessError,
    CloudError,
    LinkError,
    NotFoundError,
    OnepodError,
    UsageError,
    ZoneError,
    did_you_mean,
)
from onepod.model.pods import AGENT, Place, PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.model.realm import Realm
from onepod.providers import backend_name, get_provider
from onepod.providers.base import Request
from onepod.providers.google.owner import owner
from onepod.store import connections, journal
from onepod.store.pods import PodRecord, forget_pod, list_pods, load_pod, save_pod

_BEST_FIRST = (
    *("ready", "repairing", "unknown", "creating", "queued"),
    *("stopped", "preempted", "failed", "deleting"),
)
_ALIVE = _BEST_FIRST[:5]
_HELD = _BEST_FIRST[:3]  # it has been made, so it may hold work
_NOT_READY = {
    "queued": "is not ready: it is queued",
    "creating": "is not ready: it is creating",
    "repairing": "is being repaired",
    "unknown": "is in a state that onepod does not know",
    "stopped": "is stopped",
    "preempted": "was preempted",
    "failed": "has failed",
    "deleting": "is being deleted",
}
# Where to look for pods that the database does not have: in a project of the default provider,
# or wherever these settings would put one.
Scope = str | PodSpec


class PodGone(CloudError):
    """The cloud says that the pod is no longer the one that was connected to."""


class UnderRepair(LinkError):
    """Its hosts are down, and keep their disks."""


class Plan(NamedTuple):
    spec: PodSpec  # with every default filled in
    requests: list[Request]
    kind: Accelerator  # one slice, as this provider divides it into hosts


def plan(realm: Realm, spec: PodSpec) -> Plan:
    provider = get_provider(spec.provider, realm)
    spec = provider.complete(spec)
    kind = parse_accelerator(spec.type).on_hosts_of(provider.host_chips)
    return Plan(spec, provider.plan(spec, owner(realm)), kind)


def obtain(realm: Realm, spec: PodSpec, progress: Progress) -> tuple[PodInfo, bool]:
    """A ready pod, and whether it is new. It is created only if need be."""
    with _lock(realm, spec.name, progress):
        record = load_pod(realm, spec.name)
        if record and record.adopted:
            return locate(realm, spec.name), False
        spec, requests, _ = plan(realm, spec)
        provider = get_provider(spec.provider, realm)
        places = [*(record.places if record else ()), *(request.place for request in requests)]
        if record is None:
            labelled = provider.discover(spec.project, spec.options)
            places += [info.place for info in labelled if _is_mine(realm, info, spec.name)]
        places = list(dict.fromkeys(places))
        found, closed = _look(realm, places)
        for place in [place for place in places if place in closed]:
            if not record or place not in record.places:
                places.remove(place)  # nothing was ever asked for there
            elif not found:
                raise closed[place]  # the pod may be there
            else:
                progress.note(f"A request may be left in {place.zone}: {closed[place].message}")
        for info in found:
            _check_reusable(realm, info, spec)
            if info.backend != AGENT and info.place != requests[0].place:
                raise UsageError(  # or jobs would go to a cluster that the user has left
                    f"{spec.name} is in {info.place.zone} of {info.place.project}, "
                    f"not in {requests[0].place.zone} of {requests[0].place.project}",
                    f"Choose another name, or delete it first with: onepod down {spec.name}",
                )
        in_use = connections.recall(realm, spec.name)
        held = [i for i in found if i.state in _HELD or (in_use and i.uid == in_use.uid)]
        held = [info for info in held if info.state in _ALIVE]
        chosen = next(
            (i for i in held if in_use and i.uid == in_use.uid), held[0] if held else None
        )
        asked = [i.place for i in found if i.state in _ALIVE and i not in held]
        created = (record.created if record else found[0].created) if held or asked else time.time()
        for info in found:
            if info is not chosen and info.place not in asked:
                _clear_away(realm, info, progress)
        save_pod(realm, PodRecord(spec, tuple(places), created))  # before anything can bill
        if chosen:  # however this ends, that one stays
            capacity.withdraw(provider, owner(realm), asked, progress)
            info = _wait_for_return(realm, chosen, spec.timeout, progress)
        else:
            try:
                wanted = [request for request in requests if request.place not in asked]
                info = capacity.acquire(
                    provider, spec, owner(realm), wanted, asked, progress, closed
                )
            except BaseException:
                with contextlib.suppress(OnepodError):  # the first error says more
                    if not _describe(realm, places):
                        _forget(realm, spec.name)
                raise
        save_pod(realm, PodRecord(spec, (info.place,), created))
        return info, not chosen


def _clear_away(realm: Realm, info: PodInfo, progress: Progress) -> None:
    """Deletes a pod that has the name of the one that is wanted, if it may be deleted."""
    name, zone = info.place.name, info.place.zone
    verdict = removal.weigh(realm, info, "unwanted", removal.default_folder(realm, name))
    if not verdict.deletes:
        start = f"Start it with: gcloud compute tpus tpu-vm start {name} --zone {zone}"
        raise PodGone(
            f"{name} in {zone} was not replaced: {verdict.decision.why}",
            start if info.state == "stopped" else "",
            f"To give it up with all that it holds: onepod down {name}",
        )
    if verdict.words:
        progress.note(f"{name} in {zone} is replaced. {verdict.words}")
    progress.waiting(f"deleting the {info.state} pod in {zone}")
    get_provider(info.place.provider, realm).delete(info.place)


def _wait_for_return(realm: Realm, info: PodInfo, seconds: float, progress: Progress) -> PodInfo:
    """For a pod whose hosts are down. Unlike a request, it is never withdrawn."""
    for waited in polls(seconds, 0.1, 10):
        if waited:
            with contextlib.suppress(CloudError):
                info = describe(realm, info.place) or info._replace(state="deleting")
        if info.state == "ready" or info.state not in _ALIVE:
            break
        progress.waiting(f"waiting for {info.place.name}, which {_NOT_READY[info.state]}")
    _check_ready(info)
    return info


def connect(realm: Realm, info: PodInfo, progress: Progress) -> PodInfo:
    """Gets this machine into a pod, and remembers the way."""
    name = info.place.name
    _check_ready(info)
    if info.backend != AGENT:
        return info  # there are no hosts until there is a job
    with _lock(realm, name, progress):
        earlier = connections.recall(realm, name)
        if earlier and earlier.uid != info.uid:
            connections.forget(realm, name)
        progress.waiting("getting SSH access")
        provider = get_provider(info.place.provider, realm)
        grant = partial(provider.access, info, *public_keys(realm, name))
        enrol(realm, name, grant(), progress, grant)
        connections.remember(realm, info)
        record = load_pod(realm, name)
        connections.set_idle_timeout(realm, name, record.spec.idle_timeout if record else 0)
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
    elif now.hosts == info.hosts and error.kind not in ("denied", "host-key"):
        raise error
    return connect(realm, now, progress)


def locate(realm: Realm, name: str, project: Scope = "") -> PodInfo:
    """What the cloud says now of the pod with this name."""
    if found := _find(realm, name, project):
        return found[0]
    if load_pod(realm, name) or connections.recall(realm, name):
        raise NotFoundError(f"{name} no longer exists", "Create it again with: onepod up")
    raise _unknown(realm, name, "Create it with: onepod up")


def survey(realm: Realm, project: Scope = "", progress: Progress | None = None) -> list[PodInfo]:
    """This user's pods: those in the database, and any others that the cloud has."""
    records = list_pods(realm)
    found = []
    for record in records:
        try:
            found += _describe(realm, record.places)
        except OnepodError as error:
            if backend_name(record.spec.provider) == AGENT and not isinstance(error, ZoneError):
                raise
            if progress:  # one place that is out of reach must not hide the pods that bill
                progress.note(f"{record.spec.name} is not listed: {error.message}")
    like = PodSpec(project=project) if isinstance(project, str) else project
    try:
        labelled = get_provider(like.provider, realm).discover(like.project, like.options)
    except (UsageError, AccessError) as error:
        is_meant = isinstance(error, AccessError) or like.provider != PodSpec().provider
        if not records and is_meant:
            raise
        labelled = []
        if progress and isinstance(error, AccessError):
            progress.note(f"Only pods made from here are listed: {error.message}")
    found += [info for info in labelled if info.owner == owner(realm)]
    return sorted({info.place: info for info in found}.values(), key=lambda i: i.place.name)


def take_down(realm: Realm, name: str, progress: Progress, project: Scope = "") -> list[PodInfo]:
    """Deletes a pod for good: its supervisor, if it has one, is stopped first."""
    if journal.unfinished(realm, name) is None:
        return delete(realm, name, progress, project)
    found = _find(realm, name, project)
    progress.waiting("stopping its job")
    journal.dismiss(realm, name)
    with contextlib.suppress(NotFoundError):  # the supervisor may have deleted it
        found = delete(realm, name, progress, project) or found
    return found


def delete(realm: Realm, name: str, progress: Progress, project: Scope = "") -> list[PodInfo]:
    """Deletes everything of that name that is this user's. Returns what there was."""
    with _lock(realm, name, progress):
        try:
            found = _find(realm, name, project)
        except UsageError as error:  # such as a cluster whose context has gone with it
            record = load_pod(realm, name)
            if record is None or backend_name(record.spec.provider) == AGENT:
                raise
            _forget(realm, name)
            done = f"Nothing was deleted there, and this machine has forgotten {name}."
            raise UsageError(error.message, *error.hints, done) from None
        if not found and not load_pod(realm, name) and not connections.recall(realm, name):
            raise _unknown(realm, name, "See your pods with: onepod ls")
        for info in found:
            _refuse_namesake(realm, info)
            _delete(realm, info.place, progress)
        if record := load_pod(realm, name):  # raises while a zone that was asked is closed
            _describe(realm, set(record.places) - {info.place for info in found})
        _forget(realm, name)
        connections.note_deletion(realm, name, "")
        return found


def delete_exactly(realm: Realm, place: Place, uid: str, progress: Progress) -> bool:
    """Deletes one pod. One of that name elsewhere stays, as does one that has replaced it.

    Returns False if it has been replaced.
    """
    with _lock(realm, place.name, progress):  # first: whoever holds it may be replacing the pod
        if (now := describe(realm, place)) and now.uid != uid:
            return False
        _delete(realm, place, progress)
        record, info = load_pod(realm, place.name), connections.recall(realm, place.name)
        places = {*(record.places if record else ()), *([info.place] if info else ())}
        if place in places and not _describe(realm, places - {place}):
            _forget(realm, place.name)
        return True


def describe(realm: Realm, place: Place) -> PodInfo | None:
    return get_provider(place.provider, realm).describe(place)


def is_changing(realm: Realm, name: str) -> bool:
    """Whether a command on this machine is creating, connecting or deleting the pod."""
    return background.is_running(_lock_stem(realm, name))


def forget_provided(realm: Realm, provider: str) -> None:
    """Drops what this machine knows of a provider's pods, which are known to be gone."""
    for record in list_pods(realm):
        if record.spec.provider == provider:
            _forget(realm, record.spec.name)


def explain_outage(realm: Realm, info: PodInfo) -> None:
    """Raises if the cloud knows why a pod does not answer."""
    try:
        now = describe(realm, info.place)
    except OnepodError:
        return  # this machine may be the one that is off the network
    name = info.place.name
    if now is None or now.uid != info.uid:
        raise PodGone(f"{name} was deleted", "Create it again with: onepod up")
    if now.state != "unknown":
        _check_ready(now)


def check_provider(info: PodInfo, provider: str) -> None:
    name = info.place.name
    if info.place.provider != provider:
        raise UsageError(
            f"{name} exists with the provider {info.place.provider}, not {provider}",
            f"Choose another name, or delete it first with: onepod down {name}",
        )


def _check_ready(info: PodInfo) -> None:
    if info.state == "ready":
        return
    message = f"{info.place.name} {_NOT_READY[info.state]}"
    if info.state in _ALIVE:
        kind = UnderRepair if info.state == "repairing" else LinkError
        raise kind(message, info.detail, "Wait for it with: onepod up")
    advice = "Start it with gcloud" if info.state == "stopped" else "Replace it with `onepod up`"
    raise PodGone(message, info.detail, f"{advice}, or remove it with `onepod down`.")


def _unknown(realm: Realm, name: str, advice: str) -> NotFoundError:
    hint = did_you_mean(name, (record.spec.name for record in list_pods(realm)))
    note = connections.deletion_note(realm, name)
    return NotFoundError(f"there is no pod named {name}", note, hint or advice)


def _refuse_namesake(realm: Realm, info: PodInfo) -> None:
    """An adopted pod has no label of this user's: only its uid tells it from a successor."""
    name = info.place.name
    adopted = connections.recall(realm, name)
    if adopted is None or adopted.uid == info.uid or _is_mine(realm, info, name):
        return
    if get_provider(info.place.provider, realm).deletes_files:
        _forget(realm, name)
        raise NotFoundError(
            f"the {name} that you adopted is gone, and another TPU has its name",
            "That one was not deleted, and may be billing.",
            f"If it is yours, run `onepod adopt {name} --zone {info.place.zone}`, and this again.",
        )


def _find(realm: Realm, name: str, project: Scope) -> list[PodInfo]:
    if record := load_pod(realm, name):
        found = _describe(realm, record.places)
        return [info for info in found if record.adopted or _is_mine(realm, info, name)]
    if info := connections.recall(realm, name):
        return [now for now in _describe(realm, [info.place]) if _is_mine(realm, now, name)]
    return _best_first(info for info in survey(realm, project) if _is_mine(realm, info, name))


def _describe(realm: Realm, places: Iterable[Place]) -> list[PodInfo]:
    """A closed zone hides no pod that is elsewhere, and never reads as "there is none"."""
    found, closed = _look(realm, places)
    if closed and not found:
        raise next(iter(closed.values()))
    return found


def _look(realm: Realm, places: Iterable[Place]) -> tuple[list[PodInfo], dict[Place, ZoneError]]:
    """What there is, best first, and the places whose zone is closed to the project."""
    found, closed = [], {}
    for place in places:
        try:
            found.append(describe(realm, place))
        except ZoneError as error:
            closed[place] = error
    return _best_first(filter(None, found)), closed


def _best_first(found: Iterable[PodInfo]) -> list[PodInfo]:
    return sorted(found, key=lambda info: _BEST_FIRST.index(info.state))


def _is_mine(realm: Realm, info: PodInfo, name: str) -> bool:
    return info.place.name == name and info.owner == owner(realm)


def _check_reusable(realm: Realm, info: PodInfo, spec: PodSpec) -> None:
    check_provider(info, spec.provider)
    where = f"{spec.name} exists in {info.place.zone}"
    if info.owner != owner(realm):
        whose = f"belongs to {info.owner}" if info.owner else "was not made by onepod"
        raise UsageError(f"{where} and {whose}", "Choose another name.")
    slices = len({host.slice for host in info.hosts}) or spec.slices
    if info.state in _ALIVE and (info.type, slices) != (spec.type, spec.slices):
        raise UsageError(
            f"{where} as {slices} x {info.type}, not {spec.slices} x {spec.type}",
            f"Choose another name, or delete it first with: onepod down {spec.name}",
        )


def _delete(realm: Realm, place: Place, progress: Progress) -> None:
    with contextlib.suppress(OSError):  # the terminal may have closed
        progress.waiting(f"deleting {place.name}" + (f" in {place.zone}" if place.zone else ""))
    get_provider(place.provider, realm).delete(place)


def _lock_stem(realm: Realm, name: str) -> str:
    return os.path.join(realm.folder, "locks", name)


def _forget(realm: Realm, name: str) -> None:
    connections.forget(realm, name)
    forget_pod(realm, name)


def _lock(realm: Realm, name: str, progress: Progress) -> IO[bytes]:
    """One command at a time creates or deletes a pod."""
    os.makedirs(realm.folder, 0o700, exist_ok=True)
    os.makedirs(os.path.join(realm.folder, "locks"), exist_ok=True)
    path = _lock_stem(realm, name) + ".lock"
    try:
        return disk.lock(path, wait=False)
    except BlockingIOError:
        progress.waiting(f"waiting for another onepod command that is changing {name}")
        return disk.lock(path)
