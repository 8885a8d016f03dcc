"""Runs a short command and streams its output."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
from typing import IO, Callable, Sequence

from onepod.agent.host import Host
from onepod.agent.secrets import Redactor
from onepod.base import disk, processes
from onepod.base.threads import joinable, spawn
from onepod.protocol import messages as m, ops
from onepod.protocol.channel import write_all
from onepod.protocol.request import Failure, Request

_GRACE_SECONDS = 1.0
_PIPE_BYTES = 1 << 16
_DIFFER_IN_BASH = ("kill", "printf", "pwd", "time")  # from the programs of those names


@ops.EXEC.handler
def execute(host: Host, request: Request[m.Exec, m.Printed]) -> m.Ended:
    """With "stamp" (a name and a key), runs only if that key is not stamped, and stamps success."""
    if "stamp" not in request.args:
        return _run(host, request)
    from onepod.agent import setups
    from onepod.agent.deletion import use

    name, key = request.args["stamp"]
    path = _stamps_file(host, request)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with disk.lock(path + ".lock") as lock:
        done = disk.read_json(path) or {}
        if done.pop(name, None) == key and host.worker not in request.args["redo"]:
            return {"code": 0}
        disk.write_json(path, done)  # a step that is cut short has undone its last success
        disk.write_json(path + ".next", {**done, name: key})
        # A shell holds the lock and puts the stamp in place, so both outlive a killed agent.
        script = f'"$@" {lock.fileno()}>&- && mv -- "$0.next" "$0"'
        with setups.noted(host.folder, lambda began: use.is_only_set_up(host, began)):
            result = _run(host, request, ["bash", "--norc", "-c", script, path], [lock.fileno()])
    host.profiles.forget(even_if_broken=False)  # one that hangs would hold up every step
    return result


@ops.STAMPS.handler
def stamps(host: Host, request: Request[m.Paths]) -> m.Stamps:
    """What set-up has done, and which of "paths" are gone."""
    host.profiles.forget(even_if_broken=True)
    work = request.args["work"]
    gone = [p for p in request.args.get("paths", ()) if not os.path.exists(host.path(work, p))]
    return {"stamps": disk.read_json(_stamps_file(host, request)) or {}, "gone": gone}


def _stamps_file(host: Host, request: Request[m.Work]) -> str:
    return os.path.join(host.folder, "stamps", request.args["work"] + ".json")


def _run(
    host: Host,
    request: Request[m.Exec, m.Printed],
    wrapper: Sequence[str] = (),
    keep_open: Sequence[int] = (),
) -> m.Ended:
    if request.cancelled.is_set():
        raise Failure("cancelled", "the request was cancelled")
    args = request.args
    mark = os.urandom(8).hex()
    folder = host.work_folder(args["work"])
    environment = host.environment(args, **{processes.MARK: mark})
    argv = processes.argv_of(args["command"])
    if "image" in args:
        from onepod.agent import container

        argv, _ = container.wrap(host, args, environment)
    argv = [*wrapper, *argv]

    def start(words: list[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            bufsize=0,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE if args.get("stdin") else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=keep_open,
        )

    try:
        process = _start_without_shell(start, argv, environment) or start(argv)
    except OSError as error:
        code, message = processes.not_started(argv, error)
        request.send({"stream": 2}, message)
        return {"code": code}

    stoppers: list[threading.Thread] = []
    reasons: list[str] = []

    def stop(reason: str) -> None:
        reasons.append(reason)
        stoppers.append(joinable(_end, process, mark))

    request.on_cancel(lambda: stop("cancelled"))
    timeout = args.get("timeout")
    timer = threading.Timer(timeout, stop, ["timed_out"]) if timeout else None
    if timer:
        timer.start()
    if process.stdin:
        spawn(_feed, request, process, process.stdin)
    _stream(request, process)
    code = process.wait()
    if timer:
        timer.cancel()
    for thread in stoppers:
        thread.join()
    code = code if code >= 0 else 128 - code
    return {"code": code, "stopped": reasons[0]} if reasons else {"code": code}


def _start_without_shell(
    start: Callable[[list[str]], subprocess.Popen[bytes]], argv: list[str], env: dict[str, str]
) -> subprocess.Popen[bytes] | None:
    """If the shell's line is only a program's name. Starting bash is half of such a command."""
    name = argv[-1]
    is_plain = argv == processes.argv_of(name) and name.isalnum() and name not in _DIFFER_IN_BASH
    if is_plain and "BASH_ENV" not in env and f"BASH_FUNC_{name}%%" not in env:
        with contextlib.suppress(OSError):
            return start([name])
    return None


def _stream(request: Request[m.Exec, m.Printed], process: subprocess.Popen[bytes]) -> None:
    """Sends output until the command ends. What it left in the background is not waited for."""
    assert process.stdout
    assert process.stderr
    secrets = [request.args["env"][name] for name in request.args.get("secrets", ())]
    pipes = {
        process.stdout.fileno(): (1, Redactor(secrets)),
        process.stderr.fileno(): (2, Redactor(secrets)),
    }
    poller = select.poll()
    for descriptor in pipes:
        poller.register(descriptor, select.POLLIN)

    def forward(descriptor: int, data: bytes) -> None:
        stream, redactor = pipes[descriptor]
        if shown := redactor.feed(data):
            request.send({"stream": stream}, shown)
        if not data:
            poller.unregister(descriptor)
            del pipes[descriptor]

    with process.stdout, process.stderr:
        reads_left = 16  # after the exit: enough to empty the largest pipe
        while pipes and reads_left:
            exited = process.poll() is not None
            reads_left -= exited
            for descriptor, _ in poller.poll(10 if exited else 100):
                forward(descriptor, os.read(descriptor, _PIPE_BYTES))
        for descriptor in list(pipes):
            forward(descriptor, b"")


def _feed(request: Request, process: subprocess.Popen[bytes], stdin: IO[bytes]) -> None:
    with stdin:
        try:
            while data := request.receive()[1]:
                # If the command has closed its input, read on, or no other host would get more.
                with contextlib.suppress(OSError):
                    write_all(stdin.fileno(), data)
        except Failure:  # a part of the input must not pass for all of it
            request.cancel()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2 * _GRACE_SECONDS)


def _end(process: subprocess.Popen[bytes], mark: str) -> None:
    running = process.poll() is None
    family = {process.pid, *processes.descendants(process.pid)} if running else set()
    processes.end_marked(mark, _GRACE_SECONDS, family)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
