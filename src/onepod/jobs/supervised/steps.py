"""The supervisor's state machine. Every step is safe to take again, so it can die at any point.

prepare ─> start ─> follow ─> finish ─> done
   ^                  │ lost, or failed with retries left
   ├────── assess <───┘
   └── replace <─┘ if the pod is dead or has had notice
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import Literal

from onepod.api.choose import new_session
from onepod.api.pod import Pod
from onepod.config.load import load_project
from onepod.hosts.session import Session
from onepod.jobs.gang import job as jobs
from onepod.jobs.gang.job import JobStatus
from onepod.lifecycle import create as lifecycle
from onepod.lifecycle import removal
from onepod.link.failures import Contended
from onepod.model.errors import (
    AccessError,
    BusyError,
    CapacityError,
    CloudError,
    LinkError,
    NotFoundError,
    OnepodError,
    QuotaError,
    UsageError,
)
from onepod.model.pods import Place
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from onepod.protocol.deletion import Decision, Facts, Motive
from onepod.store import archive, connections, journal
from onepod.store.journal import Journal
from onepod.store.pods import load_pod, spec_from_json

MOST_ATTEMPTS = 1000
_FIRST_PATIENCE = 600.0  # for faults that may pass, before anything has run
_LATER_PATIENCE = 24 * 3600.0
_SETTLING_SECONDS = 30.0  # for a host to answer or a command to end, before --down gives way
Fate = Literal["fine", "dead", "gone", "unknown"]


class Supervisor(Progress):
    def __init__(self, realm: Realm, log: Journal) -> None:
        self._realm = realm
        self._journal = log
        self._order = log.order
        self._spec = spec_from_json(log.order["spec"])
        self._archive = archive.Writer(log.folder)
        self._said = ""
        self._failing_since: float | None = None
        self._unsure_since = 0.0

    def step(self) -> None:
        phase = self._journal.phase
        try:
            if self._journal.should_cancel() and phase in ("prepare", "assess", "replace"):
                self._conclude("cancelled", 130)
            else:
                getattr(self, f"_{phase}")()
        except OnepodError as error:
            self._handle(error)

    def give_up(self, error: object) -> None:
        self._conclude("failed" if self._attempt == 1 else "lost", 125, error=str(error))

    def close(self) -> None:
        self._archive.close()

    def waiting(self, text: str) -> None:
        self.note(text)

    def note(self, text: str) -> None:
        if text and text != self._said:
            self._said = text
            data = text.encode(errors="replace")
            with contextlib.suppress(OSError):  # a full disk must not keep a pod billing
                self._archive.write(archive.Record(self._attempt, 0, archive.NOTE, 0, data))

    @property
    def _attempt(self) -> int:
        return int(self._journal.state["attempt"])

    def _prepare(self) -> None:
        if not self._journal.state["uid"]:
            if self._order["up"] or self._journal.state.get("replaced"):
                info, _ = lifecycle.obtain(self._realm, self._spec, self)
            else:
                info = lifecycle.locate(self._realm, self._spec.name)
            untouched = self._made_the_pod()
            self._journal.advance("prepare", uid=info.uid, place=info.place, untouched=untouched)
        if self._order["up"] or self._journal.state.get("replaced"):
            lifecycle.connect(self._realm, lifecycle.locate(self._realm, self._spec.name), self)
            Pod(self._session()).setup()
        if self._order["sync"]:
            Pod(self._session()).sync()
        self._journal.advance("start", untouched=False)

    def _start(self) -> None:
        order, session = self._order, self._session()
        # An earlier supervisor may have got as far as starting it, and then it has to be stopped.
        if self._journal.should_cancel() and all(
            job["id"] != order["id"] for job in jobs.records(session)
        ):
            self._conclude("cancelled", 130)
            return
        args = {**session.command_args(order["command"], order["env"]), "timeout": order["timeout"]}
        fixed = {"id": order["id"], "attempt": self._attempt, "recover": order["recover"]}
        job = jobs.start(session, args, order["name"], fixed, f"{order['token']}-{self._attempt}")
        self._journal.advance("follow", job=job)
        self.note(f"job {order['id']}: attempt {self._attempt} started")
        self._failing_since = None

    def _follow(self) -> None:
        session, job = self._session(), self._journal.state["job"]
        if self._journal.should_cancel():
            jobs.stop(session, job)
        seen = self._archive.offsets(self._attempt)

        def keep(worker: int, stream: int, data: bytes) -> None:
            try:
                self._archive.write(
                    archive.Record(self._attempt, worker, stream, seen[worker], data)
                )
            except OSError:
                if not self._journal.should_cancel():  # the hosts have it for the next try
                    raise

        status = jobs.wait(session, job, session.workers, keep, seen)
        # A program that fails as its pod dies has not failed.
        if status.state == "failed" and self._fate() == "dead":
            status = status._replace(state="lost", exit_code=125)
        self._ended(status)

    def _ended(self, status: JobStatus) -> None:
        failures = self._journal.state["failures"] + (status.state == "failed")
        again = {"lost": self._order["recover"], "failed": failures <= self._order["retries"]}
        if again.get(status.state) and self._attempt < MOST_ATTEMPTS:
            self.note(f"job {status.id}: attempt {self._attempt} {_ENDINGS[status.state]}")
            self._journal.advance("assess", attempt=self._attempt + 1, failures=failures)
        else:
            self._journal.advance("finish", result=status._asdict())

    def _assess(self) -> None:
        fate = self._fate()
        if fate == "unknown":
            raise LinkError(f"the cloud does not say what has become of {self._spec.name}")
        if fate == "gone":
            raise NotFoundError(f"{self._spec.name} was deleted, so it is not brought back")
        if fate == "fine":
            session = self._session()
            replies = session.link.gather("notice", {}, session.workers).values()
            if all(reply.error for reply in replies):  # that may be this machine's network
                raise LinkError(f"{self._spec.name} does not answer")
            if not any(reply.error or reply.head["notice"] for reply in replies):
                self._journal.advance("prepare")
                return
        self._plan_replacement()

    def _plan_replacement(self) -> None:
        if self._is_adopted():
            self.give_up(f"{self._spec.name} is broken, and onepod replaces only pods that it made")
        elif not self._order["recover"]:
            self.give_up(f"{self._spec.name} was lost. With --recover, onepod would replace it")
        else:
            self._journal.advance("replace")

    def _replace(self) -> None:
        folder = os.path.join(self._journal.folder, f"outputs-{self._attempt - 1}")
        decision = self._delete_pod("broken", folder)
        if decision.action == "delete":
            self._journal.advance("prepare", uid="", replaced=True, deleting=False)
        elif decision.action == "keep":
            self.give_up(f"{self._spec.name} was not replaced: {decision.why}")
        else:
            raise LinkError(f"{self._spec.name} is not replaced yet: {decision.why}")

    def _finish(self) -> None:
        name, order, kept = self._spec.name, self._order, ""
        if not self._journal.state["uid"]:
            self._withdraw()
        state, advice = self._journal.state, f"Delete it with: onepod down {name}"
        fate = self._fate()
        is_spent = fate == "dead" and order["recover"] and not self._is_adopted()
        if not state["uid"]:
            if order["down"] and load_pod(self._realm, name):
                kept = f"{name} may still be there. {advice}"
        elif state.get("deleting") or (fate != "gone" and (order["down"] or is_spent)):
            decision = self._delete_pod("finished", os.path.join(self._journal.folder, "outputs"))
            self._unsure_since = self._unsure_since or time.monotonic()
            waited = time.monotonic() - self._unsure_since
            if decision.action == "wait" and waited < _SETTLING_SECONDS:
                self.note(f"{name} is not deleted yet: {decision.why}")
                time.sleep(0.2 + waited / 5)
                return
            if decision.action == "delete":
                self.note(f"{name} is deleted. Nothing is billing.")
            else:
                kept = f"{name} was kept, and may be billing: {decision.why}. {advice}"
        elif fate != "gone" and order["up"]:
            self.note(f"{name} is still there. {advice}")
        if kept:
            self.note(kept)
            self._journal.advance("finish", kept=kept)
        journal.close(self._journal, self._journal.state["result"])

    def _delete_pod(self, motive: Motive, folder: str) -> Decision:
        """Deletes the pod in use if it may be, after saving its files in `folder`."""
        state = self._journal.state
        place, decision = Place(*state["place"]), Decision("delete")
        info = lifecycle.describe(self._realm, place)
        if info and info.uid == state["uid"] and info.state != "deleting":
            given = Facts(info.state, is_untouched=state.get("untouched", False))
            verdict = removal.weigh(self._realm, info, motive, folder, given)
            if not verdict.deletes:
                return verdict.decision
            self.note(verdict.words)
        with contextlib.suppress(OSError):  # the saved files may have filled the disk
            self._journal.advance(self._journal.phase, deleting=True)
        lifecycle.delete_exactly(self._realm, place, state["uid"], self)
        return decision

    def _is_adopted(self) -> bool:
        record = load_pod(self._realm, self._spec.name)
        return bool(record and record.adopted)

    def _made_the_pod(self) -> bool:
        record = load_pod(self._realm, self._spec.name)
        return bool(record and not record.adopted and record.created >= self._order["started"])

    def _withdraw(self) -> None:
        """Removes what this job asked for and never used, or notes the pod that --down meant."""
        info = connections.recall(self._realm, self._spec.name)
        is_cancelled = self._journal.state["result"]["state"] == "cancelled"
        if self._made_the_pod() and not (info and info.created >= self._order["started"]):
            with contextlib.suppress(NotFoundError):  # nobody has been into it
                lifecycle.delete(self._realm, self._spec.name, self)
        elif info and info.type == self._spec.type and self._order["down"] and is_cancelled:
            self._journal.advance("finish", uid=info.uid, place=info.place)

    def _conclude(self, state: str, exit_code: int, **more: object) -> None:
        result = {"state": state, "exit_code": exit_code, "ended": time.time(), **more}
        self._journal.advance("finish", result=result)

    def _handle(self, error: OnepodError) -> None:
        phase = self._journal.phase
        fate = self._fate() if phase in ("prepare", "start", "follow") else "unknown"
        if fate == "dead" and phase == "prepare":
            self._plan_replacement()
        elif fate == "dead":
            order = self._order
            started = (order["command"], order["started"], time.time())
            self._ended(JobStatus(order["id"], order["name"], "lost", 125, 0, None, *started))
        elif fate == "gone":
            self._conclude("lost", 125, error=f"{self._spec.name} was deleted by someone else")
        elif phase in ("follow", "finish") or self._may_pass(error):
            self._failing_since = self._failing_since or time.time()
            self.note(f"{error.message}; trying again")
            time.sleep(min(1 + (time.time() - self._failing_since) / 5, 60))
        else:
            self.give_up(error)

    def _may_pass(self, error: OnepodError) -> bool:
        has_run = self._attempt > 1
        if isinstance(error, (CapacityError, QuotaError, AccessError)):
            passing = has_run
        elif isinstance(error, (BusyError, UsageError)):
            passing = isinstance(error, Contended)
        else:
            passing = isinstance(error, (LinkError, CloudError))
        waited = time.time() - (self._failing_since or time.time())
        return passing and waited < (_LATER_PATIENCE if has_run else _FIRST_PATIENCE)

    def _fate(self) -> Fate:
        """Of the pod in use. One that is merely out of reach is never taken for dead."""
        if not self._journal.state["uid"]:
            return "unknown"
        try:
            info = lifecycle.describe(self._realm, Place(*self._journal.state["place"]))
        except OnepodError:
            return "unknown"
        if info is None or info.uid != self._journal.state["uid"] or info.state == "deleting":
            return "gone"
        if info.state in ("preempted", "failed", "repairing", "stopped"):
            return "dead"
        return "fine" if info.state == "ready" else "unknown"

    def _session(self) -> Session:
        info = connections.recall(self._realm, self._spec.name)
        if info is None or info.uid != self._journal.state["uid"]:
            info = lifecycle.locate(self._realm, self._spec.name)
            lifecycle.connect(self._realm, info, self)
        code = self._journal.code
        project = Project(code)
        if self._order["has_config"]:
            project = load_project(code, self._order["variables"])
        # The copy holds exactly what was to be synced, so nothing in it is ignored.
        return new_session(self._realm, info, project._replace(exclude=("!*",)), self)


_ENDINGS = {"lost": "lost its pod or a host", "failed": "failed"}
