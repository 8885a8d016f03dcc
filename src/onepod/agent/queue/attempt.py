"""Sees one attempt of a queued job through. Two schedulers that do so start it once."""

from __future__ import annotations

import time
from typing import Callable

from onepod.agent.host import Host
from onepod.agent.queue import view
from onepod.agent.queue.log import Entry, QueueLog
from onepod.base.polling import polls
from onepod.protocol import messages as m, ops, verdict
from onepod.protocol.call import Reply
from onepod.protocol.gang_monitor import SILENT_SECONDS, GangMonitor

_PASSING = ("busy", "kernel", "contended", "full")
_SILENT = ("broken", "unreachable", "dropped", "cancelled")


def ending(entry: Entry, state: m.StopState, error: str = "") -> m.Closed:
    """Of an attempt that never began."""
    judged = verdict.judge({0: {"code": 125, "time": time.time(), "stop": {"state": state}}})
    judged.update({"stopped": 0, "code": 130 if state == "cancelled" else 125})
    again = state == "lost" and bool(entry.after(judged))
    return _closed(entry.id, entry.attempt, judged, again, error)


def _closed(job: int, attempt: int, judged: m.Verdict, again: bool, error: str = "") -> m.Closed:
    return {
        "kind": "end",
        "id": job,
        "attempt": attempt,
        "verdict": judged,
        "again": again,
        "error": error,
    }


class Attempt:
    def __init__(
        self,
        host: Host,
        log: QueueLog,
        place: m.Placed,
        all_secrets: m.SecretsByBatch,
        changed: Callable[[], None],
    ) -> None:
        self._host, self._log, self._place, self._changed = host, log, place, changed
        self._entry = entry = log.entries[place["id"]]
        self._secrets, self._attempt = all_secrets, place["attempt"]
        self._job, self._launch = view.job_of(entry, place, 0), view.launch_of(entry)
        self._key = f"{entry.id}-{self._attempt}"
        self._workers = place["workers"] or list(range(host.peers.count))
        self.trouble = ""  # why it has not begun
        self.is_over = self._is_told = False

    def run(self) -> None:
        log, entry = self._log, self._entry
        try:
            if not log.begun(entry.id, self._attempt) and (end := self._start()):
                log.add([end])
            else:
                self._changed()
                workers, is_cancelled = self._place["workers"], self._is_cancelled
                GangMonitor(self._host, self._key, SILENT_SECONDS, workers, is_cancelled).run(
                    self._close
                )
        finally:
            self.is_over = True
            self._changed()

    def stop(self) -> None:
        """Returns at once if there is nothing to do yet, or it has been done."""
        if self._log.begun(self._entry.id, self._attempt) and not self._is_told:
            self._is_told = True
            order: m.StopJob = {"key": self._key, "stop": {"state": "cancelled"}}
            for _ in polls(first=1):  # a host that is cut off gets it when it is back
                with self._host.call(ops.JOB_STOP, order, self._workers) as call:
                    if not {reply.error for reply in call}.intersection(_SILENT):
                        return

    def _is_cancelled(self) -> bool:
        return self._entry.id in self._log.stopped

    def _close(self, judged: m.Verdict) -> None:
        again = bool(self._entry.after(judged)) and self._entry.id not in self._log.stopped
        self._log.add([_closed(self._entry.id, self._attempt, judged, again)])
        self._changed()

    def _start(self) -> m.Closed | None:
        """Returns how it ended, if it never began."""
        entry, launch, batch = self._entry, self._launch, self._entry.batch
        self._job["request"] = f"{batch['token']}-{self._key}"
        args: m.QueuedStart = {
            **launch,
            "job": self._job,
            "snapshot": batch["snapshot"],
            "refuses": False,
        }
        heard = time.monotonic()
        for _ in polls(most=1):
            if entry.end or entry.attempt != self._attempt:  # another scheduler has seen to it
                return None
            secrets = self._secrets.get(batch["token"], {})
            lost = [name for name in launch["secrets"] if name not in secrets]
            args["env"] = {**launch["env"], **secrets}
            args["refuses"] = bool(lost) or entry.id in self._log.stopped
            started, failed = self._ask(args)
            if started:
                begun: m.Begun = {
                    "kind": "begun",
                    "id": entry.id,
                    "attempt": self._attempt,
                    "time": started,
                }
                self._log.add([begun])
                return None
            why = f"worker {failed.worker}: {failed.message}" if failed else ""
            if failed and failed.error == "refused":
                if time.monotonic() - heard > 5:
                    return ending(entry, "lost", why)
            elif failed and failed.error in _SILENT:  # it may have begun there all the same
                if self._is_cancelled() and time.monotonic() - heard > SILENT_SECONDS:
                    return ending(entry, "lost", why)
            elif entry.id in self._log.stopped:
                return ending(entry, "cancelled")
            elif lost and time.monotonic() - heard > 5:
                why = f"{lost[0]} was held only in the memory of hosts that have since restarted"
                return ending(entry, "failed", why)
            elif not lost:
                if failed and failed.error not in _PASSING:
                    return ending(entry, "failed", why)
                heard = time.monotonic()
            self.trouble = why
            self._changed()
        raise AssertionError

    def _ask(self, args: m.QueuedStart) -> tuple[float, Reply[m.Started] | None]:
        """When it began, if it did on any host; else one reply that kept it from beginning."""
        workers, votes, started = self._workers, 0, 0.0
        failed = None
        with self._host.call(ops.QUEUE_START, args, workers, gate=len(workers)) as call:
            for reply in call:
                if not reply.done:
                    votes += 1
                elif not reply.error:
                    started = started or reply.result["started"]
                elif votes < len(workers):  # the gate stays shut
                    return 0.0, reply
                else:
                    failed = reply
        return started, failed
