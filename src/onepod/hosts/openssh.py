"""Lets the user's own ssh, and all that is built on it, log in to hosts as the link does.

The user's config includes POD.conf for each pod. That holds no address, since a recovery changes
them. It has ssh run POD.sh, which writes POD/NAME.conf for the host in question, and read that.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator

from onepod.base import disk
from onepod.hosts.session import Session
from onepod.model.errors import LinkError, OnepodError, UsageError
from onepod.model.realm import Realm
from onepod.protocol import messages as m

_SETTINGS = (
    *("hostname", "user", "port", "proxyjump", "proxycommand", "identitiesonly", "hostkeyalias"),
    *("stricthostkeychecking", "checkhostip", "updatehostkeys"),
)
_FILES = ("identityfile", "certificatefile", "identityagent")
_FILE_LISTS = ("userknownhostsfile", "globalknownhostsfile")


def _names(session: Session) -> dict[str, int]:
    pod = session.info.place.name
    return {pod: 0, **{f"{pod}-{worker}": worker for worker in session.workers}}


def install(session: Session) -> list[str]:
    """Returns the names that are left out, since they mean something to the user's ssh already."""
    realm, pod = session.realm, session.info.place.name
    folder = _folder(realm)
    if re.search(r"""["'\\\n*?\[%$]""", folder):
        raise UsageError(f"an ssh config cannot name {folder}", "Choose a plainer ONEPOD_HOME.")
    theirs = _read(_user_config())
    taken = {login[-1].lower() for login in logins(session)}  # the link itself logs in by these
    taken.update(_host_names(_user_config(), {*glob.glob(f"{folder}/*.conf")}))
    if not (names := [name for name in _names(session) if name not in taken]):
        raise UsageError(f"your ssh has the names of {pod} and all its hosts already")
    os.makedirs(f"{folder}/{pod}", 0o700, exist_ok=True)
    variables = f"ONEPOD_HOME={shlex.quote(realm.home)} ONEPOD_EMULATE={realm.emulated:d}"
    resolve = shlex.join([sys.executable, "-m", "onepod", "ssh-config", pod, "--resolve"])
    disk.write_file(f"{folder}/{pod}.sh", os.fsencode(f'cd / && {variables} exec {resolve} "$1"\n'))
    lines = (
        f"Match originalhost {','.join(names)} exec \"sh '{folder}/{pod}.sh' %n\"",
        f'  Include "{folder}/{pod}/*.conf"',
        "# Editors list these. If the pod is gone, no other machine of that name is tried.",
        f"Host {' '.join(names)}",
        "  ProxyCommand false",
    )
    disk.write_file(f"{folder}/{pod}.conf", os.fsencode("\n".join(lines) + "\n"))
    include = f'Include "{folder}/*.conf"'
    if os.fsencode(include) not in theirs.splitlines():
        _put_first(include, theirs)
    return [name for name in _names(session) if name in taken]


def resolve(session: Session, name: str) -> None:
    """Writes down what ssh makes of the link's own arguments, which may name another config."""
    if (worker := _names(session).get(name.lower())) is None:
        raise UsageError(f"{session.info.place.name} has no host {name}")
    argv, here = ["ssh", "-G", "-T", *logins(session)[worker]], session.link.folder
    done = subprocess.run(argv, cwd=here, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise LinkError(
            f"ssh cannot work out how to reach {name}", os.fsdecode(done.stderr).strip()
        )
    lines = [f"Host {name}"]
    for key, _, value in (line.partition(" ") for line in os.fsdecode(done.stdout).splitlines()):
        if key in _SETTINGS:
            lines.append(f"{key} {value}")
        elif key in (*_FILES, *_FILE_LISTS):
            is_one = key in _FILES or os.path.exists(value)  # ssh joins a list with bare spaces
            paths = (_anywhere(path, here) for path in ([value] if is_one else value.split()))
            lines.append(" ".join((key, *paths)))
    text = "\n  ".join((*lines, "proxycommand none\n"))  # of two, ssh keeps the first
    path = f"{_folder(session.realm)}/{session.info.place.name}/{name.lower()}.conf"
    disk.write_file(path, os.fsencode(text))


def _user_config() -> str:
    return os.path.expanduser("~/.ssh/config")


def _host_names(path: str, seen: set[str]) -> Iterator[str]:
    """In a config, and in those that it includes and that are not in `seen`."""
    seen.add(path)
    for key, rest in re.findall(r"(?im)^\s*(host|include)[ \t=]+(.*)", os.fsdecode(_read(path))):
        for word in (word.strip('"') for word in re.findall(r'"[^"]*"|\S+', rest)):
            if key.lower() == "host":
                yield word.lower()
                continue
            pattern = os.path.join(os.path.dirname(_user_config()), os.path.expanduser(word))
            for other in filter(os.path.isfile, set(glob.glob(pattern)) - seen):
                yield from _host_names(other, seen)


def _put_first(line: str, theirs: bytes) -> None:
    """Below a Host line it would hold only for that host. A link to the file stays a link."""
    path = os.path.realpath(_user_config())
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        mode = os.stat(path).st_mode if os.path.exists(path) else 0o600
        if not mode & 0o200:
            raise PermissionError(0, "it is read-only")
        disk.write_file(path, os.fsencode(f"{line}\n\n") + theirs, durable=True)
        os.chmod(path, mode)
    except OSError as error:
        raise OnepodError(
            f"could not change {path}: {error.strerror}", f"Make this its first line: {line}"
        ) from None


def _anywhere(path: str, folder: str) -> str:
    is_relative = path not in ("none", "SSH_AUTH_SOCK") and not path.startswith(
        ("/", "~", "%", "$")
    )
    return f'"{os.path.normpath(os.path.join(folder, path)) if is_relative else path}"'


def logins(session: Session) -> list[list[str]]:
    """ssh's arguments for each host, up to the destination. They hold in the link's folder."""
    saved: m.SavedRoute = disk.read_json(os.path.join(session.link.folder, "route.json"))
    return saved["logins"]


def _folder(realm: Realm) -> str:
    """One for both realms, so that a name means the pod for which it was last asked."""
    return os.path.join(realm.home, "ssh")


def _read(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""
