"""The first process of each container: unpacks the project, sets up, and runs the command.

It travels as a zip file's __main__, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import base64
import glob
import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from typing import Any

from onepod.agent import hooks
from onepod.agent.jobs.stopping import Stopper
from onepod.agent.secrets import Redactor
from onepod.base import processes
from onepod.base.polling import polls
from onepod.protocol.verdict import own_code, own_output, shows_lost_peer

# Begins each log line that carries a part of the files that the job keeps.
KEPT = b"onepod-kept-files "
KEPT_BYTES = 2_000_000  # the kubelet starts a new log at 10 MB
CRASHED = b"onepod: the program had failed before it lost its peers\n"
TIMED_OUT, SETUP_FAILED = 124, 125
_PEER_SECONDS, _LAST_BYTES = 10.0, 8192


class Commands:
    """Runs one command at a time, masking its output and stopping it in order on SIGTERM."""

    def __init__(self, secrets: list[str], record: str, grace: float) -> None:
        self._secrets, self._record, self._grace = secrets, record, grace
        self._stopping = False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))

    def run(self, argv: list[str], timeout: float | None = None) -> int:
        os.environ[processes.MARK] = mark = os.urandom(8).hex()
        stopper = Stopper(self._record, lambda: processes.marked(mark))
        try:
            child = subprocess.Popen(
                argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
            )
        except OSError as error:
            _say(f"{argv[0]}: {error.strerror}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        assert child.stdout
        redactor, pipes = Redactor(self._secrets), [child.stdout.fileno()]
        deadline, kill_at = time.monotonic() + (timeout or float("inf")), None
        timed_out, last, late = False, b"\n", 0
        while True:
            if kill_at is None and (self._stopping or time.monotonic() > deadline):
                timed_out, kill_at = not self._stopping, time.monotonic() + self._grace
                stopper.announce({"state": "timed_out" if timed_out else "lost"})
            if ended := child.poll() is not None and not (kill_at and processes.marked(mark)):
                processes.end_marked(mark, grace=0)  # what it left behind
            elif kill_at and time.monotonic() > kill_at:
                processes.end_marked(mark, grace=0, known=[child.pid])
            elif kill_at:
                stopper.step()
            ready = select.select(pipes, [], [], 0.1 if pipes else 0.01)[0]
            if data := os.read(pipes[0], 65536) if ready else b"":
                last = (last + _write(redactor.feed(data)))[-_LAST_BYTES:]
            elif ready:
                pipes = []
            late += ended
            if ended and (not data or late > 20):  # a daemon that it started may write for ever
                break
        if not (_write(redactor.feed(b"")) or last).endswith(b"\n"):
            _write(b"\n")
        stopper.announce()
        if timed_out:
            return TIMED_OUT
        crash = stopper.outcome().get("crash") if child.returncode else None
        if (own := own_output(last, bool(crash))) != last:
            _write(CRASHED)  # the log is all that the client has
        if child.returncode and shows_lost_peer(own):  # the first container to end is blamed
            any(self._stopping for _ in polls(_PEER_SECONDS, most=0.1))
        # A program that saves its state and exits with 0 has still not finished its work.
        was_stopped = self._stopping or stopper.outcome().get("is_preempted")
        code = child.returncode or (-signal.SIGTERM if was_stopped else 0)
        return own_code(code if code >= 0 else 128 - code, crash)


def main() -> int:
    archive = os.path.abspath(sys.argv[0])
    with zipfile.ZipFile(archive) as own:
        order = json.loads(own.read("order.json"))
    version = "{}.{}.{}.".format(*sys.version_info)
    if order["python"] and not version.startswith(order["python"] + "."):
        _say(f"[setup] asks for Python {order['python']}, but the image has {version[:-1]}")
        return SETUP_FAILED
    home = os.path.expanduser("~")
    if not os.access(home, os.W_OK):  # an image whose user has no home
        home = os.environ["HOME"] = tempfile.mkdtemp(prefix="onepod-")
    if pieces := sorted(glob.glob(os.path.join(os.path.dirname(archive), "code-*"))):
        _unpack(pieces, os.path.join(home, order["work"]))
    worker = _set_variables(archive, home)
    secrets = [os.environ.get(name, "") for name in order["secrets"]]
    commands = Commands(secrets, record := tempfile.mkdtemp(prefix="onepod-"), order["grace"])
    steps = [("packages", [*_installer(), *order["packages"]])] if order["packages"] else []
    steps += [(name, argv) for name, argv, workers in order["steps"] if worker in workers]
    for name, argv in steps:
        if code := commands.run(argv):
            _say(f"set-up failed: {name} exited with {code}")
            return SETUP_FAILED
    with zipfile.ZipFile(archive) as own:
        own.extractall(record, [name for name in own.namelist() if "/hooks/" in name])
    hooks.arrange(os.environ, record, hooks=f"{record}/onepod/agent/hooks")
    hooks.add_to_this_python()
    code = commands.run(sys.argv[1:], order["timeout"])
    try:
        _send_back(order["keep"], [os.fsencode(s.strip()) for s in secrets if len(s.strip()) > 3])
    except (OSError, UnicodeError) as error:  # which must not change how the job ended
        _say(f"no file is kept: {error}")
    return code


def _unpack(pieces: list[str], folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    data = io.BytesIO()
    for piece in pieces:
        with open(piece, "rb") as file:
            data.write(file.read())
    data.seek(0)
    trusted: dict[str, Any] = {"filter": "fully_trusted"} if hasattr(tarfile, "tar_filter") else {}
    with tarfile.open(fileobj=data) as tar:
        tar.extractall(**trusted)


def _set_variables(archive: str, home: str) -> int:
    env = os.environ
    hosts = env["ONEPOD_HOSTS"].split(",")
    size = len(hosts) // int(env["ONEPOD_NUM_SLICES"])
    worker = int(env["ONEPOD_SLICE"]) * size + int(env["JOB_COMPLETION_INDEX"])
    env.setdefault("ONEPOD_WORKER", str(worker))
    env.setdefault("ONEPOD_COORDINATOR", f"{hosts[0]}:{env.get('JAX_COORDINATOR_PORT', '8482')}")
    env.setdefault("ONEPOD_ATTEMPT", str(int(env.pop("ONEPOD_RESTARTS", "") or 0) + 1))
    if "ONEPOD_OUTPUT" not in env:
        env["ONEPOD_OUTPUT"] = os.path.join(home, "onepod-output", env["ONEPOD_JOB"])
        os.makedirs(env["ONEPOD_OUTPUT"], exist_ok=True)
    env["PWD"] = os.getcwd()
    # For onepod.cluster. As on any host, a onepod that is installed wins.
    if "onepod" not in _installed():
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), archive)))
    return worker


def _installed() -> list[str]:
    return [name for folder in sys.path[1:] if os.path.isdir(folder) for name in os.listdir(folder)]


def _installer() -> list[str]:
    if shutil.which("uv"):
        return ["uv", "pip", "install", "-q", "--break-system-packages", "--python", sys.executable]
    os.environ.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")  # the container is thrown away
    os.environ.setdefault("PIP_ROOT_USER_ACTION", "ignore")
    return [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]


def _send_back(patterns: list[str], secrets: list[bytes]) -> None:
    """A container's files end with it, and its log is all that can be read afterwards."""
    found, home = {}, os.path.expanduser("~")
    for pattern in patterns:
        for match in glob.glob(os.path.expanduser(os.path.expandvars(pattern)), recursive=True):
            inside = (os.path.join(top, n) for top, _, names in os.walk(match) for n in names)
            for path in filter(os.path.isfile, (match, *inside)):
                name = "~" + path[len(home) :] if path.startswith(home + "/") else path
                found[os.path.normpath(name)] = path
    buffer, room = io.BytesIO(), KEPT_BYTES
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as kept:
        for name, path in sorted(found.items(), key=lambda item: os.path.getsize(item[1])):
            if (room := room - os.path.getsize(path)) < 0:
                _say(f"{name} is not kept: the limit is {KEPT_BYTES // 10**6} MB for each host")
                continue
            with open(path, "rb") as file:
                data = file.read()
            if any(secret in data for secret in secrets):
                _say(f"{name} is not kept: it holds a secret")
            else:
                kept.writestr(name, data)
    text = base64.b64encode(buffer.getvalue()) if found else b""
    for start in range(0, len(text), 8000):
        _write(KEPT + text[start : start + 8000] + b"\n")


def _say(text: str) -> None:
    _write(os.fsencode(f"onepod: {text}\n"))


def _write(data: bytes) -> bytes:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    return data


if __name__ == "__main__":
    sys.exit(main())
