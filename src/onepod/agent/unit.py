"""A systemd unit for the agent and all that it starts.

At a shutdown, which is what a preemption is, systemd sends SIGTERM and SIGHUP to every process of
an SSH session at once. The unit takes them out of the session, has the job stopped in order while
the network and the mounts are still there, and starts the agent after a reboot.

The agent is moved into the unit, and not started by it, so it keeps the login's variables, limits
and groups. To stop or restart the unit by hand does nothing to it: needrestart does that unasked
after an upgrade of the system's packages.
"""

from __future__ import annotations

import contextlib
import os
import re
import resource
import shlex
import subprocess
import sys

from onepod.agent import devices, logind
from onepod.agent.host import Host
from onepod.base import disk, python_command

_UNIT = """\
[Unit]
Description=onepod's agent and jobs
Wants=network-online.target
After=network-online.target remote-fs.target ssh.service sshd.service google-guest-agent.service
After=systemd-user-sessions.service docker.service containerd.service user@{uid}.service

[Service]
Type=oneshot
RemainAfterExit=yes
{user}
EnvironmentFile=-/etc/environment
ExecStart=/bin/bash "{script}" start
ExecStop=/bin/bash "{script}" stop
TimeoutStopSec=infinity
KillMode=process
Delegate=yes
TasksMax=infinity
{limits}

[Install]
WantedBy={target}
"""
_OF_THE_LOGIN = ("HOME", "PATH", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_ATTACH = (
    "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "
    "AttachProcessesToUnit ssau"
)
_PATIENCE_SECONDS = 30


def enter(host: Host, pids: list[int]) -> bool:
    """Moves them into the system's unit, or without sudo into the user's. Returns if it could."""
    if not os.path.isdir(devices.rooted("/run/systemd/system")):
        return False
    with contextlib.suppress(OSError):
        disk.write_file(f"{host.folder}/service", os.fsencode(_script(host)), durable=True)
    if _name(host) in devices.read("/proc/self/cgroup"):
        return True
    # A user's own manager, and all in it, ends at logout unless the user lingers.
    return _enter(host, pids, True) or (logind.linger() and _enter(host, pids, False))


def remove(host: Host) -> None:
    for is_system in (True, False):
        if os.path.exists(path := _path(host, is_system)):
            _run(is_system, "systemctl", "disable", "--now", _name(host))
            _run(is_system, "rm", "-f", path)


def _enter(host: Host, pids: list[int], is_system: bool) -> bool:
    name, path, text = _name(host), _path(host, is_system), _unit(host, is_system)
    if devices.read(path) != text.strip():
        with contextlib.suppress(OSError):
            disk.write_file(draft := f"{host.folder}/service.unit", os.fsencode(text))
        if not _run(is_system, "install", "-D", "-m644", draft, path):
            return False
    numbers = map(str, (len(pids), *pids))
    return _run(is_system, "systemctl", "enable", "--now", name) and _run(
        is_system, "busctl", *_ATTACH.split(), name, "", *numbers
    )


def _name(host: Host) -> str:
    pod = re.sub(r"[^-\w]", "_", os.path.basename(host.folder), flags=re.ASCII)
    return f"onepod-{os.getuid()}-{pod}.service"


def _path(host: Host, is_system: bool) -> str:
    folder = devices.rooted("/etc") if is_system else f"{host.home}/.config"
    return f"{folder}/systemd/{'system' if is_system else 'user'}/{_name(host)}"


def _unit(host: Host, is_system: bool) -> str:
    def limit(name: str) -> str:
        both = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
        return f"Limit{name}=" + ":".join("infinity" if n < 0 else str(n) for n in both)

    script = re.sub(r'["\\]', r"\\\g<0>", f"{host.folder}/service")
    return _UNIT.format(
        uid=os.getuid(),
        user=f"User={os.getuid()}" if is_system else "",
        script=re.sub("[%$]", r"\g<0>\g<0>", script),
        limits="\n".join(map(limit, ("MEMLOCK", "NOFILE"))),
        target="multi-user.target" if is_system else "default.target",
    )


def _script(host: Host) -> str:
    """It begins as a command over SSH does."""
    known = (name for name in _OF_THE_LOGIN if name in os.environ)
    command = python_command("onepod.agent.service", host.folder, host.version, str(host.worker))
    return (
        f"export {shlex.join(f'{name}={os.environ[name]}' for name in known)}\n"
        "_verb=$1\n[ -r ~/.bashrc ] && . ~/.bashrc\n"
        f'exec {shlex.join(command)} "$_verb"\n'
    )


def _run(is_system: bool, program: str, *words: str) -> bool:
    own = ["--user"] if program.endswith("ctl") else []
    argv = ["sudo", "-n", program, *words] if is_system else [program, *own, *words]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    if done.returncode:
        print(f"{shlex.join(argv)}: {done.stderr.decode(errors='replace')}", file=sys.stderr)
    return not done.returncode
