"""Finds what onepod left in the cloud, by its labels, and tells leaks from pods in use."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from onepod.link.enrol import enrol, public_keys
from onepod.pod import idle, known, lifecycle, outputs
from onepod.pod.api import new_session
from onepod.pod.owner import owner
from onepod.pod.session import Session
from onepod.pod.supervisor import journal
from onepod.providers import get_provider
from onepod.spec.durations import format_duration
from onepod.spec.errors import OnepodError
from onepod.spec.pods import PodInfo, PodSpec
from onepod.spec.progress import Progress
from onepod.spec.project import Project
from onepod.spec.realm import Realm


class Finding(NamedTuple):
    info: PodInfo
    is_leak: bool
    reason: str


def find(realm: Realm, project: str, idle_too: bool, progress: Progress) -> list[Finding]:
    """Every pod with onepod's labels. With `idle_too`, this machine's own idle pods are leaks."""
    progress.waiting("looking in every zone")
    pods = get_provider(PodSpec().provider, realm).discover(project)
    return [Finding(info, *_judge(realm, info, idle_too, progress)) for info in pods]


def collect(
    realm: Realm, leaks: Iterable[Finding], idle_too: bool, progress: Progress
) -> list[Finding]:
    """Deletes those that are leaks still: the user may have taken a while to answer."""
    deleted = []
    for leak in leaks:
        place = leak.info.place
        now = lifecycle.describe(realm, place)
        is_leak = now and now.uid == leak.info.uid and _judge(realm, now, idle_too, progress)[0]
        if is_leak and lifecycle.delete_exactly(realm, place, leak.info.uid, progress):
            deleted.append(leak)
    return deleted


def _judge(realm: Realm, info: PodInfo, idle_too: bool, progress: Progress) -> tuple[bool, str]:
    name = info.place.name
    if info.owner != owner(realm):
        return False, f"belongs to {info.owner}"
    if lifecycle.is_changing(realm, name):
        return False, "another onepod command is at work on it"
    if (job := journal.unfinished(realm, name)) and job.is_supervised():
        return False, f"in use by job {job.order['id']}"
    if info.state in ("queued", "creating"):
        return True, "nothing on this machine is waiting for it"
    if info.state != "ready":
        return True, "it holds quota"
    mine = known.recall(realm, name)
    connected = mine is not None and mine.uid == info.uid
    # Another pod of this name may be in use here, so a stranger is visited from a side door.
    home = realm if connected else realm._replace(home=os.path.join(realm.home, "gc"))
    session = new_session(home, info, Project("/"), progress)
    try:
        if not connected:
            access = get_provider(info.place.provider, realm).access(info, *public_keys(home, name))
            enrol(home, name, access._replace(patience=min(access.patience, 60)), Progress())
        return _judge_by_use(session, connected and not idle_too)
    except OnepodError as error:
        return False, f"cannot tell whether it is in use: {error.message}"
    finally:
        if not connected:
            known.forget(home, name)


def _judge_by_use(session: Session, is_wanted: bool) -> tuple[bool, str]:
    now = idle.usage(session)
    if now is None:
        return False, "cannot tell whether it is in use: no host answers"
    if now.use:
        return False, f"in use by {now.use}"
    reason = f"idle for {format_duration(now.idle)}"
    if is_wanted:
        return False, f"this machine's pod, {reason}; --idle deletes it"
    found = outputs.find(session)
    return True, f"{reason}; {found} exist only there" if found.files else reason
