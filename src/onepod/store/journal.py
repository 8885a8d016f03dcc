"""A supervised job's folder, runs/POD/ID, which outlives the pod. Format 1.

journal.json  the order, and how far it has got; written before each step is taken
code/         the project as it was at the start, until the job ends
output.*      what the hosts printed in every attempt
outputs/      files that were saved before the pod was deleted
cancel        asks the supervisor to stop

Beside them, runs/POD/latest holds the id of a later job that had no supervisor.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Literal

from onepod import background
from onepod.base import disk
from onepod.base.polling import polls
from onepod.model.errors import BusyError, OnepodError
from onepod.model.realm import Realm
from onepod.protocol.wire import Json

FORMAT = 1
_STOPPING_SECONDS, _SAVING_SECONDS = 15.0, 900.0
Phase = Literal["prepare", "start", "follow", "assess", "replace", "finish", "done"]


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.stem = os.path.join(folder, "supervisor")
        self._path = os.path.join(folder, "journal.json")
        self._saved: Json = {}
        self.reload()

    def reload(self) -> None:
        saved = disk.read_json(self._path)
        if saved is None:
            raise OnepodError(f"{self._path} is damaged", "Move its folder away.")
        if saved["format"] > FORMAT:
            raise OnepodError(f"a newer onepod wrote {self._path}", "Upgrade onepod to read it.")
        self._saved = saved

    @property
    def order(self) -> Json:
        """What was asked for. It never changes, and holds no secret."""
        order: Json = self._saved["order"]
        return order

    @property
    def state(self) -> Json:
        state: Json = self._saved["state"]
        return state

    @property
    def phase(self) -> Phase:
        phase: Phase = self.state["phase"]
        return phase

    @property
    def code(self) -> str:
        return os.path.join(self.folder, "code", self.order["work"])

    def advance(self, phase: Phase, **changes: object) -> None:
        saved = {**self._saved, "state": {**self.state, **changes, "phase": phase}}
        disk.write_json(self._path, saved, durable=True)
        self._saved = saved

    def is_supervised(self) -> bool:
        return background.is_running(self.stem)

    def ask_to_cancel(self) -> None:
        import signal

        disk.write_file(os.path.join(self.folder, "cancel"), b"")
        background.send_signal(self.stem, signal.SIGCONT)  # in case it has been stopped

    def should_cancel(self) -> bool:
        return os.path.exists(os.path.join(self.folder, "cancel"))


def write_new(folder: str, order: Json) -> None:
    state = {"phase": "prepare", "attempt": 1, "failures": 0, "uid": "", "result": None}
    saved = {"format": FORMAT, "order": order, "state": state}
    disk.write_json(os.path.join(folder, "journal.json"), saved, durable=True)


def runs_folder(realm: Realm, pod: str = "") -> str:
    return os.path.join(realm.folder, "runs", pod)


def ids(realm: Realm, pod: str) -> list[int]:
    folder = runs_folder(realm, pod)
    return (
        sorted(map(int, filter(str.isdigit, os.listdir(folder)))) if os.path.isdir(folder) else []
    )


def load(realm: Realm, pod: str, job_id: int) -> Journal:
    return Journal(os.path.join(runs_folder(realm, pod), str(job_id)))


def unfinished(realm: Realm, pod: str) -> Journal | None:
    """A pod has at most one, and it is the latest."""
    latest = [load(realm, pod, job_id) for job_id in ids(realm, pod)[-1:]]
    return next((journal for journal in latest if journal.phase != "done"), None)


def note_latest(realm: Realm, pod: str, job_id: int) -> None:
    with contextlib.suppress(OSError):  # the job has started, and that must not be hidden
        disk.write_json(os.path.join(runs_folder(realm, pod), "latest"), job_id)


def latest(realm: Realm, pod: str) -> int:
    return int(disk.read_json(os.path.join(runs_folder(realm, pod), "latest")) or 0)


def refuse_if_unfinished(realm: Realm, pod: str) -> None:
    if journal := unfinished(realm, pod):
        job = f"job {journal.order['id']} ({journal.order['name']})"
        raise BusyError(
            f"the chips are busy: {job} is running",
            "Wait for it with `onepod wait`, or stop it with `onepod cancel`.",
        )


def dismiss(realm: Realm, pod: str) -> None:
    """Before a pod is deleted: makes sure that no supervisor will bring it back."""
    import signal

    journal = unfinished(realm, pod)
    if journal is None:
        return
    journal.ask_to_cancel()
    for waited in polls(most=0.05):
        if not journal.is_supervised():
            break
        journal.reload()
        is_saving = journal.phase == "finish" and not background.trouble(journal.stem)
        if waited > (_SAVING_SECONDS if is_saving else _STOPPING_SECONDS):
            background.send_signal(journal.stem, signal.SIGKILL)  # it may die at any point
    journal.reload()
    if journal.phase != "done":
        cancelled = {"state": "cancelled", "exit_code": 130, "ended": time.time()}
        close(journal, journal.state["result"] or cancelled)


def close(journal: Journal, result: Json) -> None:
    import shutil

    journal.advance("done", result=result)
    shutil.rmtree(os.path.join(journal.folder, "code"), ignore_errors=True)
