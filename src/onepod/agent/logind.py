"""Keeps systemd-logind from emptying /dev/shm under a job when the user's last session ends.

It spares a user who lingers. That setting outlasts onepod, so it is made unasked only on a TPU VM,
or where the agent's unit needs it.
"""

from __future__ import annotations

import contextlib
import os
import subprocess

from onepod.agent import devices

_LAST_SYSTEM_UID = 999  # logind leaves these users' memory alone
_OURS = "~/.onepod/lingers"  # exists if onepod made the setting


def removes_shared_memory() -> bool:
    if not os.path.isdir(devices.rooted("/run/systemd/seats")):  # there is no logind
        return False
    lines = _loginctl("show-user", _user(), "-p", "UID", "-p", "Linger") or ""
    user = {name: value for name, _, value in (line.partition("=") for line in lines.split())}
    uid = user.get("UID", "")
    if user.get("Linger") != "no" or not uid.isdigit() or int(uid) <= _LAST_SYSTEM_UID:
        return False
    return "RemoveIPC=no" not in (_loginctl("show-user", "-p", "RemoveIPC") or "")


def protect_tpu_vm() -> None:
    if devices.find_devices() and removes_shared_memory():
        linger()


def linger() -> bool:
    if "Linger=yes" in (_loginctl("show-user", _user(), "-p", "Linger") or ""):
        return True
    if not _change("enable-linger"):
        return False
    with contextlib.suppress(OSError), open(os.path.expanduser(_OURS), "w"):
        pass
    return True


def restore() -> None:
    """Undoes `linger`. A user who lingered before goes on doing so."""
    with contextlib.suppress(OSError):
        os.unlink(os.path.expanduser(_OURS))
        _change("disable-linger")


def _user() -> str:
    return os.environ.get("USER") or str(os.getuid())


def _change(verb: str) -> bool:
    """polkit lets users do this for themselves, but a small image may have no polkit."""
    return any(_loginctl(verb, _user(), sudo=sudo) is not None for sudo in (False, True))


def _loginctl(*words: str, sudo: bool = False) -> str | None:
    argv = [*(("sudo", "-n") if sudo else ()), "loginctl", "--no-ask-password", *words]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace")
