"""Deletes a pod that nothing has used for its idle_timeout. Runs on the user's machine."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from onepod.agent import disk
from onepod.pod import known, lifecycle, outputs
from onepod.pod.api import new_session
from onepod.pod.session import Session
from onepod.pod.supervisor import journal
from onepod.spec.durations import format_duration
from onepod.spec.errors import OnepodError
from onepod.spec.progress import Progress
from onepod.spec.project import Project
from onepod.spec.realm import Realm


class Usage(NamedTuple):
    use: str  # what is using the pod; "" if nothing is
    idle: float  # seconds


def usage(session: Session) -> Usage | None:
    """By the hosts' own clocks, so it is right after this machine has slept. None: no answer."""
    replies = session.link.gather("idle", {}, session.workers).values()
    if heads := [reply.head for reply in replies if not reply.error]:
        return Usage(max(head["use"] for head in heads), min(head["seconds"] for head in heads))
    return None


def main(realm: Realm, name: str) -> None:
    """Until the pod is gone, or its timeout is."""
    dead_since = None
    while timeout := disk.read_json(known.idle_file(realm, name)):
        time.sleep(min(timeout / 4, 60))
        info = known.recall(realm, name)
        if info is None or journal.unfinished(realm, name):
            continue
        session = new_session(realm, info, Project("/"), Progress())
        with contextlib.suppress(OnepodError, OSError):
            if now := usage(session):
                dead_since = None
                if not now.use and now.idle >= timeout:
                    _delete_if_still_idle(session, timeout)
                continue
            state = lifecycle.describe(realm, info.place)
            if state is None or state.uid != info.uid:
                return
            # A preempted pod does not bill, but it holds quota.
            dead_since = None if state.state == "ready" else dead_since or time.time()
            if dead_since and time.time() - dead_since >= timeout:
                _delete(session, f"It had been {state.state} for {format_duration(timeout)}.")


def _delete_if_still_idle(session: Session, timeout: float) -> None:
    realm, name = session.realm, session.info.place.name
    folder = os.path.join(realm.folder, "outputs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    try:
        saved = outputs.rescue(session, folder)
    except (OnepodError, OSError) as error:
        saved = f"Its files could not be saved: {error}"
    if (now := usage(session)) and not now.use and now.idle >= timeout:
        _delete(session, f"It had been idle for {format_duration(timeout)}. {saved}".strip())


def _delete(session: Session, reason: str) -> None:
    realm, place, name = session.realm, session.info.place, session.info.place.name
    known.note_deletion(realm, name, f"onepod deleted {name} on {time.ctime()}. {reason}")
    if not lifecycle.delete_exactly(realm, place, session.info.uid, Progress()):
        known.note_deletion(realm, name, "")
