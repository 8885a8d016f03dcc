"""Hosts served by OpenSSH's own sshd on loopback, for tests and benchmarks. Linux only.

Each has its own port, HOME, host key and authorized_keys. They run as the user and are no sandbox.
"""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

ADDRESS = "127.0.0.1"
MARKER = "ONEPOD_TEST_HOST"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_PATIENCE_SECONDS = 30

_SERVER_CONFIG = """\
ListenAddress {host.address}:{host.port}
HostKey "{folder}/host_key"
PidFile "{folder}/pid"
AuthorizedKeysFile "{host.home}/.ssh/authorized_keys"
SetEnv {variables}
AuthenticationMethods publickey
PermitUserRC no
StrictModes no
MaxStartups 200
LogLevel INFO
"""
_CLIENT_CONFIG = """\
Host *
    IdentityFile "{folder}/key"
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile "{folder}/known_hosts"
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    BatchMode yes
"""


class SshHost:
    address = ADDRESS

    def __init__(self, folder, port):
        self.name = folder.name  # its alias in the ssh config
        self.port = port
        self.user = getpass.getuser()
        self.home = folder / "home"
        (self.home / ".ssh").mkdir(0o700, parents=True)
        self.host_key = _new_key(folder / "host_key")  # "TYPE BASE64"
        self._folder = folder
        self._mark = os.urandom(8).hex()
        self._server = None

    def authorize(self, public_key):
        with open(self.home / ".ssh" / "authorized_keys", "a") as file:
            file.write(public_key.strip() + "\n")

    def configure(self, variables):
        """Sets the variables that every login gets, from the next start."""
        variables = {**variables, "HOME": self.home, MARKER: self._mark}
        words = " ".join(f'"{name}={value}"' for name, value in variables.items())
        text = _SERVER_CONFIG.format(host=self, folder=self._folder, variables=words)
        (self._folder / "sshd_config").write_text(text)

    def start(self):
        """Returns once it listens."""
        pid_file, log = self._folder / "pid", self._folder / "log"
        pid_file.unlink(missing_ok=True)
        sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or "sshd"
        argv = [sshd, "-D", "-f", self._folder / "sshd_config", "-E", log]
        self._server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not pid_file.exists():
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"sshd did not start: {log.read_text()}")
            time.sleep(0.005)

    def stop(self):
        """As if the power went: its port refuses, and nothing runs on it. Its files stay."""
        _stop([self])


class SshHosts(NamedTuple):
    hosts: list[SshHost]
    key: Path  # a private key that every host accepts
    config: Path  # for `ssh -F`: that key, the hosts' keys, and the names host0, host1...


@contextmanager
def sshd_hosts(folder, count, python=sys.executable, env=None):
    """`python` becomes the hosts' python3, and `env` is added to what each login gets."""
    folder = Path(folder).absolute()
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "python3").symlink_to(os.path.realpath(python))
    for name in ("sudo", "loginctl"):  # or the agent would install its unit on this machine
        (folder / "bin" / name).symlink_to(shutil.which("false"))
    if os.getuid() == 0:  # as root, sshd needs the empty folder that its service would make
        os.makedirs("/run/sshd", 0o755, exist_ok=True)
    public_key = _new_key(folder / "key")
    hosts = [SshHost(folder / f"host{n}", port) for n, port in enumerate(_free_ports(count))]
    known = "".join(f"[{h.address}]:{h.port} {h.host_key}\n" for h in hosts)
    (folder / "known_hosts").write_text(known)
    names = "".join(f"Host {h.name}\n    HostName {h.address}\n    Port {h.port}\n" for h in hosts)
    (folder / "ssh_config").write_text(names + _CLIENT_CONFIG.format(folder=folder))
    try:
        for host in hosts:
            host.authorize(public_key)
            host.configure({"PATH": f"{folder / 'bin'}:{_SYSTEM_PATH}", **(env or {})})
            host.start()
        yield SshHosts(hosts, folder / "key", folder / "ssh_config")
    finally:
        _stop(hosts)


def processes_with(part, *words):
    """The live processes whose /proc/PID/`part` (environ or cmdline) has one of the words."""
    wanted = set(map(os.fsencode, words))
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if not wanted.isdisjoint(Path("/proc", pid, part).read_bytes().split(b"\0")):
                found.append(int(pid))
    return found


def _stop(hosts):
    for host in hosts:
        if host._server:
            host._server.kill()
            host._server.wait()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while pids := processes_with("environ", *(f"{MARKER}={host._mark}" for host in hosts)):
        assert time.monotonic() < deadline, f"processes {pids} do not end"
        # All are frozen first, so that none reacts to the end of another.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        time.sleep(0.02)


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((ADDRESS, 0))) for _ in range(count)]
        return [sock.getsockname()[1] for sock in held]


def _new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()
