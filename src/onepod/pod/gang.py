"""Starts a job on all hosts or on none, in two round trips: one to get ready, and one to go."""

from __future__ import annotations

import time
from collections import deque
from typing import TYPE_CHECKING

from onepod.agent.call import Call, Reply
from onepod.agent.wire import Json
from onepod.link.client import Parked, repeat
from onepod.link.failures import check
from onepod.pod.session import Session

if TYPE_CHECKING:
    from onepod.pod.sync.send import Sync


def key_of(job: Json) -> str:
    return f"{job['id']}-{job['attempt']}"


class Gang:
    """`draft` is the job's record, whose id the hosts may raise. Nothing changes `fixed` fields."""

    def __init__(self, session: Session, args: Json, draft: Json, fixed: Json) -> None:
        self._session = session
        self._args = {**args, "follow": not fixed}  # a supervisor follows from its own offsets
        self._draft = draft
        self._fixed = fixed
        self._sync: Sync | None = None  # whose first round is still to be sent

    def start(self, request_id: str, sync: bool) -> Json:
        if sync:
            from onepod.pod.sync.send import syncing

            with syncing(self._session) as under_way:
                if len(under_way.workers) == len(self._session.workers):
                    self._sync = under_way
                    if job := repeat(self._attempt, request_id):
                        return job
                under_way.finish()
        return repeat(self._attempt, request_id)

    def _attempt(self, envelope: Json) -> Json:
        """The job's record, or nothing if the sync needs more rounds."""
        session = self._session
        args = {**self._args, "sync": self._sync is not None}
        call = session.link.call("job.start", args, session.workers, **envelope)
        try:
            if self._sync:
                self._sync.send(call)
            answers = self._next_of_each(call, deque())
            check(answers)
            if sync := self._sync:
                sync.take({answer.worker: answer.head for answer in answers})
                self._sync = None
                if sync.workers:
                    call.close()
                    return {}
            job = self._record([answer.head for answer in answers])
            self._go(call, job)
        except BaseException:
            call.close()
            raise
        return job

    def _record(self, ready: list[Json]) -> Json:
        if earlier := next((head["started"] for head in ready if "started" in head), None):
            return dict(earlier)
        job_id = max(self._draft["id"], *(head["next"] for head in ready))
        now = {"id": job_id, "started": time.time(), "mesh": ready[0]["mesh"]}
        return {**self._draft, **now, **self._fixed}

    def _go(self, call: Call, job: Json) -> None:
        unread: deque[Reply] = deque()
        try:
            call.send(job)
            answers = self._next_of_each(call, unread)
        except KeyboardInterrupt:
            call.close()
            self._stop(job, {"state": "cancelled"}, [])
            raise
        if failed := [answer for answer in answers if answer.error not in ("", "broken")]:
            workers = [answer.worker for answer in failed]
            self._stop(job, {"state": "lost", "worker": min(workers)}, workers)
        check(failed or answers)
        parked = self._session.link.parked
        while parked:
            parked.popitem()[1].call.close()
        if self._args["follow"]:
            parked[key_of(job)] = Parked(call, unread)
        else:
            call.close()

    def _next_of_each(self, call: Call, later: deque[Reply]) -> list[Reply]:
        """One reply from every worker. What the quick ones send meanwhile goes to `later`."""
        answers: dict[int, Reply] = {}
        for reply in call:
            if answers.setdefault(reply.worker, reply) is not reply:
                later.append(reply)
                if reply.error:
                    answers[reply.worker] = reply
            if len(answers) == len(self._session.workers):
                break
        return list(answers.values())

    def _stop(self, job: Json, stop: Json, except_on: list[int]) -> None:
        workers = [worker for worker in self._session.workers if worker not in except_on]
        self._session.link.gather(
            "job.stop", {"key": key_of(job), "stop": stop, "grace": 0}, workers
        )
