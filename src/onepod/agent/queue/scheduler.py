"""The process that works through the queue. It needs neither the agent nor the user's machine.

Each of the first three hosts has one while jobs wait, and one of them leads. A job's place is in
most queue logs before it starts, and a host starts an attempt once, so none runs twice.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
import time
import traceback
from typing import Iterator

from onepod.agent.deletion import policy
from onepod.agent.election import Election
from onepod.agent.host import Host
from onepod.agent.jobs import chips, failover, records
from onepod.agent.queue import view
from onepod.agent.queue.attempt import Attempt, ending
from onepod.agent.queue.host_health import HostHealth
from onepod.agent.queue.log import Entry, log_of
from onepod.agent.queue.placement import Spot, Want, schedule
from onepod.agent.queue.replicas import Replicas, others
from onepod.base import disk, processes, sockets
from onepod.base.threads import spawn
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure

_LINGER_SECONDS = 120.0
_PLAIN_SECONDS = 0.02  # between looks at a job that is not the queue's


def main() -> None:
    """Takes its listening socket as stdin."""
    folder, version, worker = sys.argv[1:]
    listener = socket.socket(fileno=processes.detach())
    failover.adopt_jobs(host := Host(int(worker), folder, version), are_queued=True)
    Scheduler(host, listener).run()


class Scheduler:
    def __init__(self, host: Host, listener: socket.socket) -> None:
        self._host, self._log, self._woken = host, log_of(host.folder), threading.Event()
        self._secrets: m.SecretsByBatch = {}
        self._election = Election(host.worker)
        self._replicas = Replicas(host, self._log, self._secrets, self._election)
        self._health: HostHealth | None = None
        self._attempts: dict[tuple[int, int], Attempt] = {}
        self._outcomes: dict[int, str] = {}  # of jobs that were not queued
        self._dropped: set[str] = set()  # the batches whose files have gone
        self._plain, self._swept_at = 0, 0.0
        self._said = view.outlook(self._log)
        spawn(self._listen, listener)
        for worker in others(host):
            spawn(self._replicas.follow, worker, self._woken.set)

    def run(self) -> None:
        busy_at = time.monotonic()
        while os.path.exists(self._log.path):
            try:
                if self._log.refresh().open:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > _LINGER_SECONDS:
                    self._leave()
                if self._election.is_leader():
                    self._step()
            except (Failure, OSError):  # a host that is out of reach, or a full disk
                time.sleep(0.1)
                continue
            except Exception:
                traceback.print_exc()
            self._woken.wait(_PLAIN_SECONDS if self._plain else 0.1 if self._log.dependent else 1)
            self._woken.clear()

    def _listen(self, listener: socket.socket) -> None:
        for agent in sockets.accepted(listener):
            with agent, agent.makefile("rb") as message, contextlib.suppress(OSError, ValueError):
                self._secrets.update(json.load(message))
            self._woken.set()

    def _leave(self) -> None:
        """Whoever adds a job after the last look finds no scheduler, and starts one."""
        if self._election.is_leader():
            self._host.tell(ops.QUEUE_DROP, {"tokens": None}, range(self._host.peers.count))
        with disk.lock(f"{self._log.folder}/clerk.lock"):
            if not self._log.refresh().open:
                os._exit(0)

    def _step(self) -> None:
        log, host = self._log, self._host
        self._health = self._health or HostHealth(host, self._woken.set)
        hosts = dict(self._health.hosts)
        self._plain = self._plain_job() if log.open else 0
        is_known = len(hosts) == host.peers.count
        sizes = {worker: size for worker, size in hosts.items() if isinstance(size, int)}
        with log.lock:
            seen = next(reversed(log.open), 0) if is_known else 0
            events: list[m.Event] = [_placed(log.open[job], None) for job in self._doomed()]
            if is_known and not self._plain:
                taken = (_spot(place) for place in self._places() if place["workers"] != [])
                chosen = schedule(self._waiting(), sizes, len(hosts), list(taken))
                events += [_placed(log.open[job], spot) for job, spot in chosen]
            self._attempts = {key: it for key, it in self._attempts.items() if not it.is_over}
            events += (p for p in self._places() if (p["id"], p["attempt"]) not in self._attempts)
        self._run(self._replicas.agree(events) if events else [])
        outlook: m.Outlook = {
            "seen": max(seen, self._said["seen"]),
            "plain": self._plain,
            "down": {str(worker): why for worker, why in hosts.items() if isinstance(why, str)},
            "starting": {
                str(job): r.trouble for (job, _), r in self._attempts.items() if r.trouble
            },
            "silent": sorted(self._health.silent),
            "is_cut_off": not self._replicas.may_decide(),
        }
        if outlook != self._said:
            disk.write_json(f"{log.folder}/outlook.json", outlook)
            self._said = outlook
        self._drop_files()

    def _places(self) -> list[m.Placed]:
        log = self._log
        return list(filter(None, (log.place(job, log.open[job].attempt) for job in log.placed)))

    def _waiting(self) -> Iterator[Want]:
        log = self._log
        for job, entry in log.open.items():
            batch = entry.batch
            is_free = job not in log.placed and job not in log.stopped
            if is_free and (not batch["after"] or self._outcome(batch["after"]) == "succeeded"):
                yield Want(job, batch["chips"], batch["workers"])

    def _doomed(self) -> list[int]:
        """Those that are never to start."""
        log = self._log
        hopeless = (
            job
            for job in log.dependent
            if self._outcome(log.open[job].batch["after"]) not in ("", "succeeded")
        )
        return sorted({*hopeless, *log.stopped} - log.placed)

    def _run(self, agreed: list[m.Event]) -> None:
        log, never = self._log, []
        with log.lock:
            for place in (event for event in agreed if event["kind"] == "place"):
                entry = log.open.get(job := place["id"])
                if not entry or entry.attempt != place["attempt"]:
                    continue
                if place["workers"] == []:
                    why = f"job {entry.batch['after']} did not succeed"
                    never.append(ending(entry, "cancelled", "" if job in log.stopped else why))
                else:
                    attempt = Attempt(self._host, log, place, self._secrets, self._woken.set)
                    self._attempts[job, entry.attempt] = attempt
                    spawn(attempt.run)
            for (job, _), attempt in self._attempts.items():
                if job in log.stopped:
                    spawn(attempt.stop)
        if never:
            log.add(never)
            self._woken.set()

    def _drop_files(self) -> None:
        """Of the batches whose jobs have all ended. At most once a second, while some have not."""
        log = self._log
        if log.open and time.monotonic() < self._swept_at + 1:
            return
        self._swept_at = time.monotonic()
        with log.lock:
            done = log.batches.keys() - {entry.batch["token"] for entry in log.open.values()}
        if new := sorted(done - self._dropped):
            self._dropped.update(new)
            for token in new:
                self._secrets.pop(token, None)
            spawn(self._host.tell, ops.QUEUE_DROP, {"tokens": new}, range(self._host.peers.count))

    def _plain_job(self) -> int:
        """The job that has the pod and was not queued, also between two of its attempts; or 0."""
        host = self._host
        if (job := chips.holder(host.folder)) and not job.get("is_queued"):
            return job["id"]
        lease = policy.read(host).get("claim")
        if not lease or lease.get("is_queued"):
            return 0
        attempt, judged = records.last_verdict(host, lease["job"])
        since = judged["ended"] if judged else os.path.getmtime(f"{host.folder}/ending.json")
        is_due = policy.outcome(lease, attempt, judged) in ("", *lease["again"])
        return lease["job"] if is_due and time.time() - since < policy.NEXT_ATTEMPT_SECONDS else 0

    def _outcome(self, job: int) -> str:
        """The state in which a job ended, or ""."""
        if entry := self._log.entries.get(job):
            return entry.end["verdict"]["state"] if entry.end else ""
        if (
            job not in self._outcomes
            and not self._plain
            and (judged := records.last_verdict(self._host, job)[1])
        ):
            self._outcomes[job] = judged["state"]
        return self._outcomes.get(job, "")


def _placed(entry: Entry, spot: Spot | None) -> m.Placed:
    """With no spot, it is nowhere."""
    workers = [] if spot is None else None if spot.worker is None else [spot.worker]
    used = list(spot.chips) if spot else []
    return {
        "kind": "place",
        "id": entry.id,
        "attempt": entry.attempt,
        "workers": workers,
        "chips": used,
    }


def _spot(place: m.Placed) -> Spot:
    return Spot(place["workers"][0] if place["workers"] else None, place["chips"])
