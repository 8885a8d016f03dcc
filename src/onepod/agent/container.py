"""Runs a command in a container of the project's image, with Podman or Docker.

An engine's processes are nobody's descendants, and outlive a client that is killed. So the command
that onepod starts and stops is a **proxy**, which hands its streams and signals to a **runner**.
The runner is out of reach of whatever ends the proxy, and removes the container when that is gone.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from typing import TYPE_CHECKING, Iterator, Mapping

from onepod.base import processes, python_command, sockets
from onepod.base.polling import polls
from onepod.base.threads import spawn

if TYPE_CHECKING:
    from onepod.agent.host import Host
    from onepod.protocol import messages as m

_ENGINE_FAILED = 125
_PATIENCE_SECONDS = 30
# Of the host's own variables, those that say nothing about its files. The image has the rest.
_PORTABLE = re.compile(
    r"(?!TPU_LIBRARY_PATH)(ONEPOD|TPU|LIBTPU|MEGASCALE|JAX|XLA|PJRT|GCE_METADATA|CLOUDSDK_CORE)_\w+"
    r"|HOME|USER|LOGNAME|TERM|TZ|PWD|PYTHONUNBUFFERED|STORAGE_EMULATOR_HOST|NO_GCE_CHECK"
    r"|(?i:(https?|all|no)_proxy)"
)

# The container's first process. Variables come through a named pipe, $0: sudo would drop or log
# them, and an engine would store them. The container ends with this shell, so after SIGTERM it
# waits for all others, one of which may be writing a checkpoint.
_FIRST = """\
while IFS= read -rd '' _pair; do export "$_pair"; done <"$0"
export PYTHONPATH=${ONEPOD_HOOKS:+$ONEPOD_HOOKS:}${PYTHONPATH:+$PYTHONPATH:}$1
shift
trap _stopped=1 TERM
exec 3>&2 2>/dev/null
[ "$ONEPOD_HOOKS" ] && python3 -c 'import onepod.agent.hooks as h; h.add_to_this_python()'
(exec -- "$@" 2>&3 3>&-)
_code=$?
while [ "$_stopped" ] && kill -0 -1; do sleep 0.1; done
exit $_code
"""
_PULL = """\
[ "$("$@" image inspect --format found "$0" 2>/dev/null)" ] && exit
"$@" pull -q "$0" && [ "$("$@" image inspect --format found "$0")" ] && exit
echo "The image $0 is not on this host, and '$*' could not pull it." >&2
echo "Check its name. For a private registry, log in there in a [[setup.step]]." >&2
exit 1
"""
_NO_ENGINE = "onepod: [setup] has an image, and this host has neither docker nor podman"


def wrap(
    host: Host, args: m.Command, environment: Mapping[str, str], terminal: bool = False
) -> tuple[list[str], str]:
    """What to start in place of the command, and the mark that its processes will have."""
    login = host.profiles.login().variables
    name = f"onepod-{os.urandom(8).hex()}"
    if not (engine := _engine(login)):
        return ["sh", "-c", f'echo "$0" >&2; exit {_ENGINE_FAILED}', _NO_ENGINE], name
    if args.get("pull"):
        return ["bash", "--norc", "-c", _PULL, args["image"], *engine], name
    path = os.path.join(host.folder, name)
    run = ["run", "--name", name, "-it" if terminal else "-i", "-e", f"{processes.MARK}={name}"]
    run += [
        *_options(host, args["work"], environment["PWD"], engine),
        "--entrypoint",
        "bash",
        args["image"],
    ]
    run += ["--norc", "-c", _FIRST, f"{path}.env", f"{host.home}/.onepod/lib/current"]
    run += processes.argv_of(args["command"])
    with sockets.listen(path) as listener:
        runner = subprocess.Popen(
            python_command(__name__, "runner", path, str(listener.fileno()), *engine, *run),
            cwd="/",
            env=login,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    spawn(runner.communicate, b"".join(_variables(environment, login, args.get("env", {}))))
    return python_command(__name__, "proxy", path), name


def _engine(login: Mapping[str, str]) -> list[str]:
    if shutil.which("podman", path=login.get("PATH")):
        return ["podman"]
    if not shutil.which("docker", path=login.get("PATH")):
        return []
    allowed = "DOCKER_HOST" in login or os.access("/var/run/docker.sock", os.W_OK)
    return ["docker"] if allowed else ["sudo", "-n", "docker"]


def _options(host: Host, work: str, cwd: str, engine: list[str]) -> Iterator[str]:
    from onepod.agent import devices, volumes

    yield from ("--rm", "--pull=never", "--log-driver=none", "--network=host", "--uts=host")
    yield f"--workdir={cwd}"
    if any(os.path.exists(device.file) for device in devices.find_devices()):
        yield "--privileged"
    if engine == ["podman"]:  # whose root is the user, and cannot pass the user's limits
        locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        yield from ("--user=0:0", f"--ulimit=memlock={locked}:{locked}")
        if os.path.exists("/sys/fs/cgroup/cgroup.controllers"):  # where it allows 2048 threads
            yield "--pids-limit=-1"
    else:
        yield from (f"--user={os.getuid()}:{os.getgid()}", "--ulimit=memlock=-1:-1")
        yield from (f"--group-add={group}" for group in os.getgroups())
    # Mounts inside a shared folder come with it.
    mounts = map(os.path.realpath, filter(os.path.isdir, volumes.listed(host).get(work, ())))
    shared: list[str] = []
    for folder in sorted(["/dev/shm", "/tmp", host.home, *mounts]):
        if not f"{folder}/".startswith(tuple(shared)):
            shared.append(f"{folder}/")
            yield f"--volume={folder}:{folder}"


def _variables(
    environment: Mapping[str, str], login: Mapping[str, str], users: Mapping[str, str]
) -> Iterator[bytes]:
    hosts_own = {*login, "PATH", "VIRTUAL_ENV"}
    for name, value in environment.items():
        wanted = name in users or name not in hosts_own or _PORTABLE.fullmatch(name)
        if wanted and name != processes.MARK:
            yield os.fsencode(f"{name}={value}\0")


def main() -> None:
    role, path, *rest = sys.argv[1:]
    if role == "proxy":
        sys.exit(_proxy(path))
    try:
        with socket.socket(fileno=int(rest[0])) as listener:
            listener.settimeout(_PATIENCE_SECONDS)
            proxy = listener.accept()[0]
        os.mkfifo(f"{path}.env", 0o600)
        code = _run(path, proxy, rest[1:])
    finally:
        for file in (path, f"{path}.env"):
            with contextlib.suppress(OSError):
                os.unlink(file)
    with contextlib.suppress(OSError):
        proxy.send(bytes([code]))


def _proxy(path: str) -> int:
    """Sends signals as one byte each, and gets the exit code as one."""
    with contextlib.suppress(OSError):
        runner = sockets.connect(path)
        sockets.send_descriptors(runner, [0, 1, 2])
        for number in (signal.SIGTERM, signal.SIGWINCH):
            signal.signal(number, lambda caught, _: runner.send(bytes([caught])))
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if code := runner.recv(1):
            return code[0]
    processes.end_marked(os.path.basename(path), grace=0)
    print("onepod: the process that ran the container has died", file=sys.stderr)
    return _ENGINE_FAILED


def _run(path: str, proxy: socket.socket, argv: list[str]) -> int:
    name, variables = os.path.basename(path), sys.stdin.buffer.read()
    if not (streams := sockets.receive_descriptors(proxy)):
        return _ENGINE_FAILED
    client = subprocess.Popen(argv, stdin=streams[0], stdout=streams[1], stderr=streams[2])
    started = threading.Event()
    spawn(_hand_over, f"{path}.env", variables, started)
    spawn(_obey, proxy, client, name, started)
    code = client.wait()
    if code:  # perhaps the client's own, and then the container is still there
        processes.end_marked(name, grace=0)
        remove = [*argv[: argv.index("run")], "rm", "--force", name]
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(remove, capture_output=True, timeout=_PATIENCE_SECONDS)
    if not started.is_set():
        hint = b"onepod: the container did not start. Its image must have bash, and be on this host"
        with contextlib.suppress(OSError):
            os.write(streams[2], hint + b": onepod setup --force\n")
        return _ENGINE_FAILED
    return code if code >= 0 else 128 - code


def _hand_over(pipe: str, variables: bytes, started: threading.Event) -> None:
    with contextlib.suppress(OSError), open(pipe, "wb") as file:
        started.set()
        file.write(variables)


def _obey(
    proxy: socket.socket, client: subprocess.Popen[bytes], name: str, started: threading.Event
) -> None:
    """As without an image, SIGTERM goes to every process. An engine would tell only the first."""
    with contextlib.suppress(OSError):
        while number := proxy.recv(1):
            if number[0] == signal.SIGWINCH:
                processes.send_signal({client.pid, *processes.descendants(client.pid)}, number[0])
            elif started.is_set():
                processes.send_signal(processes.marked(name), number[0])
            else:
                break
    # A client that is killed while it creates a container may leave half of one, so it comes last.
    for _ in polls(_PATIENCE_SECONDS if not started.is_set() else 3, most=0.05):
        processes.send_signal(processes.marked(name), signal.SIGKILL)
    processes.send_signal({client.pid, *processes.descendants(client.pid)}, signal.SIGKILL)
