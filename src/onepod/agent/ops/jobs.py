"""Starts, follows, stops and lists jobs on this host."""

from __future__ import annotations

import contextlib
import os
from typing import IO, Callable

from onepod.agent.host import Host
from onepod.agent.jobs import chips, launch, log, records, release, standby
from onepod.agent.jobs.records import Record
from onepod.base import processes, sockets
from onepod.protocol import draft, wire
from onepod.protocol.request import Failure, Request
from onepod.protocol.wire import Json

_LATE_START_SECONDS = 10
_JOBS_SINCE = 100  # that other commands may have run before a retry arrives


def free(host: Host, request: Request) -> Json:
    """Fails if a job is running."""
    with chips.claim(host.folder):
        return {}


def start(host: Host, request: Request) -> Json:
    """Claims the chips, votes that it is ready, and starts when the gate says that all are.

    With "sync" it first takes changes, and with "follow" it goes on as that operation does. Each
    saves a round trip to every host.
    """
    record, job = _start_once(host, request)
    request.send({"started": job["started"]})
    return _follow(record, request, output=True, wait=True) if request.args["follow"] else {}


def withdraw(host: Host, request: Request) -> Json:
    """Takes over from a start with the same request id, and ends the job if that began one."""
    with contextlib.suppress(Failure):
        chips.claim(host.folder).close()  # once that start has got somewhere, or given up
    if record := _begun_by(host, request):
        _wait(record, request, order=wire.encode({"stop": {"state": "cancelled"}, "grace": 0}))
    return {}


def _start_once(host: Host, request: Request) -> tuple[Record, Json]:
    args, mesh = request.args, host.route["mesh"]
    claim: IO[bytes] | Failure
    try:
        claim = chips.claim(host.folder)
    except Failure as failure:
        claim = failure
    with contextlib.nullcontext() if isinstance(claim, Failure) else claim:
        is_retry = request.attempt or args["fixed"]  # a restarted supervisor counts from 0
        if is_retry and (record := _begun_by(host, request)):
            job = record.job()
            while args["sync"] and not request.receive()[0]["end"]:
                pass
            request.send({"begun": {"highest": job["id"], "time": job["started"]}, "mesh": mesh})
            request.receive()
            return record, job
        if isinstance(claim, Failure):
            raise claim
        launch.prepare()
        last = records.latest(host)
        ready = {"vote": last.id + 1 if last else 1, "mesh": mesh}
        cwd = host.work_folder(args["work"])
        if args["sync"]:
            from onepod.agent.ops.files import receive_changes

            ready.update(receive_changes(host, request))
            if not ready["equal"]:
                del ready["vote"]
        warnings = _get_ready(host, request, last) if "vote" in ready else []
        request.send(ready)
        job = draft.completed(args, request.receive()[0], mesh)
        job.update(format=records.FORMAT, request=request.id)
        record = _launch(host, args, job, cwd, claim, last, warnings)
    standby.stand_by(host, record, job.get("recover", False))
    return record, job


def _get_ready(host: Host, request: Request, last: Record | None) -> list[str]:
    """All that may take long, so that hosts start together. Returns warnings for the job's log."""
    warnings = []
    if trouble := host.profiles.login().trouble:
        warnings.append(f"this job lacks what the login profile sets, since that {trouble}")
    if last and not release.wait_for_chips(last.folder, request.cancelled):
        warnings.append("this host's chips are still busy")
    return warnings


def _begun_by(host: Host, request: Request) -> Record | None:
    """The job that an earlier attempt at the request began."""
    recent = (Record(host, key) for key in reversed(records.keys(host)[-_JOBS_SINCE:]))
    return next((r for r in recent if (r.read("job") or {}).get("request") == request.id), None)


def _launch(
    host: Host,
    args: Json,
    job: Json,
    cwd: str,
    claim: IO[bytes],
    last: Record | None,
    warnings: list[str],
) -> Record:
    output = f"{host.home}/{records.OUTPUTS}/{job['id']}"
    os.makedirs(output, exist_ok=True)
    record = records.create(host, f"{job['id']}-{job['attempt']}", last)
    ours = {
        "ONEPOD_JOB": str(job["id"]),
        "ONEPOD_ATTEMPT": str(job["attempt"]),
        "ONEPOD_OUTPUT": output,
        processes.MARK: job["request"],
    }
    order = {
        "folder": record.folder,
        "worker": host.worker,
        "cwd": cwd,
        "command": args["command"],
        "environment": host.environment(args, **ours),
        "limits": host.profiles.login().limits,
        "warnings": warnings,
        "secrets": args.get("secrets", []),
        "timeout": args.get("timeout"),
    }
    with sockets.listen(record.socket) as listener:
        record.write("job", job)
        chips.sign(claim, job)
        launch.launch(listener, claim, order)
    return record


def follow(host: Host, request: Request) -> Json:
    """Sends the log from where the caller left off; with "wait", until the job ends here."""
    output = host.worker in request.args["output"]
    return _follow(_record(host, request), request, output, request.args["wait"])


def _follow(record: Record, request: Request, output: bool, wait: bool) -> Json:
    offset = request.seen

    def send_new_output() -> None:
        nonlocal offset
        for chunk in log.read(record.folder, offset) if output else ():
            if request.cancelled.is_set():
                return
            request.send({"stream": chunk.stream, "n": chunk.end, "gap": chunk.gap}, chunk.data)
            offset = chunk.end

    if not wait:
        send_new_output()
        return {}
    with release.awaited(record.folder):
        end = _wait(record, request, send_new_output)
    send_new_output()
    if end["code"] and "stop" not in end:
        last_words = log.tail(record.folder, 2) or log.tail(record.folder, 1)
        return {"exit": end, "tail": last_words.decode(errors="replace")}
    return {"exit": end}


def watch(host: Host, request: Request) -> Json:
    """For a guard: says that it is watching, then how the job ended, and stays until dismissed."""
    record = _record(host, request, _LATE_START_SECONDS)
    with standby.watched(record):
        request.send({})
        request.send({"exit": _wait(record, request)})
        request.cancelled.wait()
    return {}


def stop(host: Host, request: Request) -> Json:
    """Returns when no process of the job is left here."""
    record = _record(host, request, _LATE_START_SECONDS)
    order = wire.encode({"stop": request.args["stop"], "grace": request.args["grace"]})
    return {"exit": _wait(record, request, order=order)}


def settle(host: Host, request: Request) -> Json:
    record = _record(host, request)
    if record.read("verdict") is None:
        record.write("verdict", request.args["verdict"])
    return {}


def list_jobs(host: Host, request: Request) -> Json:
    """Every attempt of every job, oldest first, with its verdict if it has one."""
    found = (Record(host, key) for key in records.keys(host))
    return {"jobs": [{**r.job(), "verdict": r.read("verdict")} for r in found if r.read("job")]}


def exits(host: Host, request: Request) -> Json:
    """For each of "keys" that started here: how it ended, or None while it runs."""
    found: Json = {}
    for record in (Record(host, key) for key in request.args["keys"]):
        if record.read("job"):
            keeper = record.keeper()
            found[record.key] = None if keeper else record.exit()
            if keeper:
                keeper.close()
    return {"exits": found}


def _record(host: Host, request: Request, patience: float = 0) -> Record:
    """`patience` is for a guard, which may hear of a start before this host does."""
    record = Record(host, request.args["key"])
    for _ in range(int(patience / 0.02)):
        if os.path.exists(os.path.join(record.folder, "job.json")) or request.cancelled.wait(0.02):
            break
    record.job()
    return record


def _wait(
    record: Record,
    request: Request,
    on_output: Callable[[], None] | None = None,
    order: bytes = b"",
) -> Json:
    record.follow(order, request, on_output)
    if request.cancelled.is_set():
        raise Failure("cancelled", "the request was cancelled")
    return record.exit()
