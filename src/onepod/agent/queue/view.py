"""Queued jobs as the records that clients read, each with why it waits."""

from __future__ import annotations

from onepod.agent.host import Host
from onepod.agent.queue.log import Entry, QueueLog, log_of
from onepod.base import disk
from onepod.protocol import messages as m
from onepod.protocol.draft import completed


def outlook(log: QueueLog) -> m.Outlook:
    """What the scheduler on this host last saw, if it is the one that leads."""
    blank: m.Outlook = {"seen": 0, "plain": 0, "down": {}, "starting": {}}
    return disk.read_json(f"{log.folder}/outlook.json") or blank


def records(host: Host) -> dict[int, m.Job]:
    log = log_of(host.folder).refresh()
    seen = outlook(log)
    with log.lock:
        return {job: record_of(log, entry, seen) for job, entry in log.entries.items()}


def launch_of(entry: Entry) -> m.Launch:
    launch, item = entry.batch["launch"], entry.item
    command = item.get("command", launch["command"])
    name = item.get("name", launch["draft"]["name"])
    return {
        **launch,
        "command": command,
        "env": {**launch["env"], **item.get("env", {})},
        "draft": {**launch["draft"], "name": name, "command": command},
        "fixed": {"id": entry.id, "attempt": entry.attempt, "recover": entry.batch["recover"]},
    }


def job_of(entry: Entry, place: m.Placed | None, started: float) -> m.Job:
    job = completed(launch_of(entry), {"highest": 0, "time": started}, mesh=True)
    if place and place["workers"]:
        job["workers"], job["chips"] = place["workers"], place["chips"]
    return job


def record_of(log: QueueLog, entry: Entry, seen: m.Outlook) -> m.Job:
    batch, begun = entry.batch, log.begun(entry.id, entry.attempt)
    job = job_of(entry, log.place(entry.id, entry.attempt), (begun or batch)["time"])
    attempts = range(entry.item.get("attempt", 1), entry.attempt + 1)
    places = (log.place(entry.id, n) for n in attempts if log.begun(entry.id, n))
    queued: m.Queued = {
        "owner": batch["owner"],
        "chips": batch["chips"],
        "failures": entry.failures,
        "runs": [(place["attempt"], place["workers"]) for place in places if place],
        "error": entry.end["error"] if entry.end else "",
        "waits": "",
        "reason": "",
    }
    if not (entry.end or begun):
        queued["waits"], queued["reason"] = _why(log, entry, seen)
    needed = job.get("workers") or batch["workers"] or range(batch["hosts"])
    silent = [worker for worker in seen.get("silent", ()) if worker in needed]
    if queued["waits"] == "host":
        queued["silent"] = seen["silent"] if seen.get("is_cut_off") else silent
    elif silent and begun and not entry.end:
        queued["silent"] = silent
        queued["reason"] = f"worker {silent[0]} does not answer, so the job's state is not known"
    return {**job, "queued": queued, "verdict": entry.end["verdict"] if entry.end else None}


def _why(log: QueueLog, entry: Entry, seen: m.Outlook) -> tuple[m.Waits, str]:
    batch, down = entry.batch, seen["down"]
    if seen.get("is_cut_off"):
        return "host", "the queue waits, as its host cannot reach most of the first three"
    if place := log.place(entry.id, entry.attempt):
        needed = range(batch["hosts"]) if place["workers"] is None else place["workers"]
        if silent := [worker for worker in seen.get("silent", ()) if worker in needed]:
            return "host", f"it waits for worker {silent[0]}, where it may have begun"
    if trouble := seen["starting"].get(str(entry.id)):
        return "turn", f"it cannot start yet: {trouble}"
    if entry.id in log.placed or entry.id > seen["seen"]:
        return "start", "it is about to start"
    earlier = log.entries.get(after := batch["after"])
    if after and (after == seen["plain"] or (earlier and not earlier.end)):
        return "turn", f"it waits for job {after} to succeed"
    if seen["plain"]:
        return "turn", f"it waits for job {seen['plain']} to end"
    fit = batch["workers"] or range(batch["hosts"])
    lacking = [worker for worker in down if int(worker) in fit]
    if lacking and (not batch["chips"] or len(lacking) == len(fit)):
        return "host", f"it waits for worker {lacking[0]}: {down[lacking[0]]}"
    if not batch["chips"]:
        return "turn", "it waits for its turn, with the whole pod free"
    return "turn", f"it waits for its turn, with {batch['chips']} of a host's chips free"
