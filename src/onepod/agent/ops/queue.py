"""Adds to the queue's queue log on this host, and reads it."""

from __future__ import annotations

import os
import time

from onepod.agent.host import Host
from onepod.agent.jobs import records
from onepod.agent.queue import launcher, view
from onepod.agent.queue.log import log_of
from onepod.base.polling import polls
from onepod.protocol import messages as m, ops, wire
from onepod.protocol.request import Failure, Request

_BEAT_SECONDS = 1.0
_KNOWN = 1 << 40  # added to the first id of a batch that a queue log has, to outvote any new one


@ops.QUEUE_ADD.handler
def add(host: Host, request: Request[m.Add, m.Ready, m.Go]) -> m.Added:
    """Votes for the first free id. Items that have no id are numbered from the highest vote."""
    batch, log = request.args["batch"], log_of(host.folder).refresh()
    if not host.route["mesh"]:
        raise Failure("failed", "a queue needs hosts that can reach each other over SSH")
    with records.reserve_ids(host):
        earlier = log.batches.get(batch["token"])
        first = records.next_id(host, records.latest(host))
        for job in () if earlier else (item["id"] for item in batch["items"] if "id" in item):
            if job in log.entries:
                raise Failure("failed", f"another job has taken the id {job}. Run this again")
        # An earlier try may have reached only some queue logs, and its ids then stand.
        request.send({"vote": _KNOWN + earlier["items"][0]["id"] if earlier else first})
        first = max(request.receive()[0]["highest"], request.args["lowest"])
        first -= _KNOWN * (first > _KNOWN)
        for number, item in enumerate(batch["items"], first):
            item.setdefault("id", number)
        log.add([batch])
    with open(log.path, "rb") as file:
        os.fsync(file.fileno())
    launcher.wake(
        host, {batch["token"]: request.args["secrets"]} if request.args["secrets"] else {}
    )
    return {"first": log.batches[batch["token"]]["items"][0]["id"]}


@ops.QUEUE_WRITE.handler
def write(host: Host, request: Request[m.Entered]) -> m.Entered:
    """Returns what the queue log then holds for each event."""
    events = log_of(host.folder).add(request.args["events"])
    if any(event["kind"] == "stop" for event in events):
        launcher.wake(host)
    return {"events": events}


@ops.QUEUE_READ.handler
def read(host: Host, request: Request[m.Offset, m.Secrets]) -> m.Empty:
    """For another host's scheduler: the log's bytes as they come, and the secrets held here."""
    log, offset, beat_at = log_of(host.folder), request.args["offset"], 0.0
    told: set[str] = set()
    while not request.cancelled.is_set():
        new = {token: v for token, v in dict(launcher.secrets).items() if token not in told}
        data, is_beat = b"".join(log.lines(offset)), time.monotonic() >= beat_at
        if is_beat:
            beat_at = time.monotonic() + _BEAT_SECONDS
            launcher.keep_scheduler(host)  # to answer is to say that it is at work
        for at in range(0, len(data) or bool(new or is_beat), wire.PIECE):
            request.send({"secrets": new}, data[at : at + wire.PIECE])
        offset += len(data)
        told.update(new)
        request.cancelled.wait(0.2)
    return {}


@ops.QUEUE_ENDS.handler
def ends(host: Host, request: Request[m.Ids]) -> m.Entered:
    return {"events": log_of(host.folder).refresh().ends_of(set(request.args["ids"]))}


@ops.QUEUE_WATCH.handler
def watch(host: Host, request: Request[m.Ids, m.Jobs]) -> m.Empty:
    """The records of those jobs, and then each that changes, until all have ended."""
    log, ids = log_of(host.folder), set(request.args["ids"])
    sent: dict[int, m.Job] = {}
    before, at, beat_at = None, 0, _BEAT_SECONDS
    for waited in polls(first=0.002, most=0.05 if len(ids) < 100 else 0.2):
        seen = view.outlook(log.refresh())
        with log.lock:
            due = ids.intersection(log.changes[at:]) if seen == before else ids
            found = [
                view.record_of(log, log.entries[job], seen)
                for job in sorted(due)
                if job in log.entries
            ]
            before, at = seen, len(log.changes)
        if not waited and not found:
            raise Failure("missing", "the queue here has no such job")
        if changed := [job for job in found if job != sent.get(job["id"])]:
            sent.update((job["id"], job) for job in changed)
            ids -= {job["id"] for job in changed if job["verdict"]}
            request.send({"jobs": changed})
        if not ids or request.cancelled.is_set():
            break
        if waited > beat_at:
            beat_at = waited + _BEAT_SECONDS
            launcher.keep_scheduler(host)
    return {}
