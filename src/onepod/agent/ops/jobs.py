"""Starts, follows, stops and lists jobs on this host."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import IO, Callable

from onepod.agent import processes, sockets, wire
from onepod.agent.host import Host
from onepod.agent.jobs import chips, launch, log, records, standby
from onepod.agent.jobs.records import Record
from onepod.agent.request import Failure, Request
from onepod.agent.wire import Json

_LATE_START_SECONDS = 10


def free(host: Host, request: Request) -> Json:
    """Fails if a job is running."""
    with chips.claim(host.folder):
        return {}


def start(host: Host, request: Request) -> Json:
    """Claims the chips, says that it is ready, and starts when the caller says that all are.

    With "sync" it first takes changes, and with "follow" it goes on as that operation does. Each
    saves a round trip to every host.
    """
    record = _start_once(host, request)
    request.send({})
    return _follow(record, request, output=True, wait=True) if request.args["follow"] else {}


def _start_once(host: Host, request: Request) -> Record:
    claim: IO[bytes] | Failure
    try:
        claim = chips.claim(host.folder)
    except Failure as failure:
        claim = failure
    with contextlib.nullcontext() if isinstance(claim, Failure) else claim:
        keys = records.keys(host)
        last = Record(host, keys[-1]).read("job") if keys else None
        if last and last["request"] == request.id:  # an earlier attempt got this far
            request.send({"started": last})
            request.receive()
            return Record(host, keys[-1])
        if isinstance(claim, Failure):
            raise claim
        launch.prepare()
        ready = {"next": int(keys[-1].split("-")[0]) + 1 if keys else 1, "mesh": host.route["mesh"]}
        if request.args["sync"]:
            from onepod.agent.ops.files import receive_changes

            ready.update(receive_changes(host, request))
        cwd = host.work_folder(request.args["work"])
        request.send(ready)
        job = {**request.receive()[0], "format": records.FORMAT, "request": request.id}
        record = _launch(host, request.args, job, cwd, claim)
    standby.stand_by(host, record, job.get("recover", False))
    return record


def _launch(host: Host, args: Json, job: Json, cwd: str, claim: IO[bytes]) -> Record:
    record = Record(host, f"{job['id']}-{job['attempt']}")
    output = os.path.join(host.home, records.OUTPUTS, str(job["id"]))
    os.makedirs(output, exist_ok=True)
    os.makedirs(record.folder)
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
        while output and not request.cancelled.is_set():
            skipped, chunks = log.read(record.folder, offset)
            if not chunks:
                return
            for chunk in chunks:
                request.send({"stream": chunk.stream, "n": chunk.end, "gap": skipped}, chunk.data)
                offset, skipped = chunk.end, 0

    if not wait:
        send_new_output()
        return {}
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
    if keeper := record.keeper():
        with keeper, contextlib.suppress(ConnectionError):
            request.on_cancel(lambda: _hang_up(keeper))
            if order:
                keeper.sendall(order)
            while keeper.recv(1 << 16):
                if on_output:
                    on_output()
    if request.cancelled.is_set():
        raise Failure("cancelled", "the request was cancelled")
    return record.exit()


def _hang_up(keeper: socket.socket) -> None:
    with contextlib.suppress(OSError):
        keeper.shutdown(socket.SHUT_RDWR)
