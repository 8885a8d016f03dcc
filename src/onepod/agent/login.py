"""What a login shell has and a command sent over SSH lacks: the profiles' variables and limits.

They are read once, and again when a profile changes, so a command pays only for a few stats.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
import threading
import time
from typing import NamedTuple

from onepod.agent.devices import read, rooted
from onepod.base import processes

_PATIENCE_SECONDS = 6
# A limit's name in the resource module, its flag for ulimit, and the unit that bash prints it in.
_LIMITS = (("MEMLOCK", "l", 1024), ("NOFILE", "n", 1), ("STACK", "s", 1024), ("CORE", "c", 1024))
_OWN_PROFILES = ("~/.bash_profile", "~/.bash_login", "~/.profile")  # bash reads the first it finds
_OF_THAT_SHELL = ("_", "SHLVL", "PWD", "OLDPWD")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export )?([A-Za-z_]\w*)=(["']?)(.*?)\2[ \t]*$""", re.M)
_END = b"\0\0"
_SCRIPT = """\
[ -r "$0" ] && . "$0"
for _profile in {profiles}; do [ -r "$_profile" ] && {{ . "$_profile"; break; }}; done
{{ {limits}; /usr/bin/env -0 && printf '\\0'; }} >&{pipe}
"""


class Login(NamedTuple):
    variables: dict[str, str]
    limits: dict[str, int]  # soft ones; -1 is none
    trouble: str = ""  # why the profiles are not in it


class Profiles:
    def __init__(self) -> None:
        # The SSH_ ones describe the session that happened to start the agent.
        self._inherited = {k: v for k, v in os.environ.items() if not k.startswith("SSH_")}
        self._system_at_start = _system_variables()
        system = map(rooted, ("/etc/environment", "/etc/profile", "/etc/profile.d"))
        self._files = [*system, *map(os.path.expanduser, (*_OWN_PROFILES, "~/.bashrc"))]
        self._lock = threading.Lock()
        self._stamps: list[tuple[int, int]] = []
        self._login = Login({}, {})

    def login(self) -> Login:
        with self._lock:
            stamps = list(map(_stamp, self._files))
            if stamps != self._stamps:
                self._login, self._stamps = _log_in(self._before_profiles()), stamps
                processes.raise_limits(self._login.limits)  # for the agent's children
            return self._login

    def forget(self, even_if_broken: bool) -> None:
        """For when a file that the profiles read may have changed."""
        with self._lock:
            if even_if_broken or not self._login.trouble:
                self._stamps = []

    def _before_profiles(self) -> dict[str, str]:
        """The agent has /etc/environment as it was at its start, with ~/.bashrc's changes."""
        now, then = _system_variables(), self._system_at_start
        kept = {k: v for k, v in self._inherited.items() if k in now or v != then.get(k)}
        changed = {name: value for name, value in now.items() if value != then.get(name)}
        return _with_path_of(self._inherited, {**now, **kept, **changed})


def _stamp(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_mtime_ns, status.st_size


def _system_variables() -> dict[str, str]:
    """As pam_env reads them: it is no shell, so nothing is expanded."""
    lines = _ASSIGNMENT.findall(read(rooted("/etc/environment")).replace("\0", ""))
    return {name: value for name, _, value in lines}


def _log_in(before: dict[str, str]) -> Login:
    try:
        *values, listing = _ask_bash(before).split(b"\n", len(_LIMITS))
        limits = {
            name: -1 if value == b"unlimited" else int(value) * unit
            for (name, _, unit), value in zip(_LIMITS, values)
        }
    except TimeoutError:
        return Login(before, {}, f"did not finish in {_PATIENCE_SECONDS} seconds")
    except (OSError, EOFError, ValueError):
        return Login(before, {}, "ended the shell")
    pairs = (os.fsdecode(item).partition("=") for item in listing.split(b"\0"))
    after = {name: value for name, _, value in pairs if name and name not in _OF_THAT_SHELL}
    return Login(_with_path_of(before, after), limits)


def _ask_bash(variables: dict[str, str]) -> bytes:
    """The answer has a pipe of its own, since profiles print, and a mark, since they fork."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as answers:
        limits = "; ".join(f"ulimit -S{flag}" for _, flag, _ in _LIMITS)
        script = _SCRIPT.format(profiles=" ".join(_OWN_PROFILES), limits=limits, pipe=writer)
        try:
            bash = subprocess.Popen(
                ["bash", "--noprofile", "--norc", "-c", script, rooted("/etc/profile")],
                cwd=os.path.expanduser("~"),
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[writer],
                start_new_session=True,
            )
        finally:
            os.close(writer)
        poller = select.poll()
        poller.register(answers, select.POLLIN)
        deadline, answer = time.monotonic() + _PATIENCE_SECONDS, b""
        try:
            while not answer.endswith(_END):
                if not poller.poll(max(0.0, deadline - time.monotonic()) * 1000):
                    with contextlib.suppress(OSError):
                        os.killpg(bash.pid, signal.SIGKILL)
                    raise TimeoutError
                if not (more := answers.read(1 << 16)):
                    raise EOFError
                answer += more
        finally:
            bash.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # a dead network disk
                bash.wait(1)
    return answer


def _with_path_of(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Debian's /etc/profile replaces PATH. What was on it stays, behind what was put in front."""
    old, new = (v.get("PATH", os.defpath).split(os.pathsep) for v in (before, after))
    if set(old) <= set(new):
        return after
    front = next((at for at, folder in enumerate(new) if folder in old), len(new))
    return {**after, "PATH": os.pathsep.join(dict.fromkeys([*new[:front], *old, *new]))}
