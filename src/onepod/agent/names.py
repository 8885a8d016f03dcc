"""Lets people and programs on this host `ssh worker-3`.

The names are in a file of the pod's own. ~/.ssh/config includes it first, or a `Host *` there
would decide the user and the keys. A name that the config already uses is left to it.
"""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from onepod.base import disk

if TYPE_CHECKING:
    from onepod.agent.host import Host


def config_path(host: Host) -> str:
    return os.path.join(host.home, ".ssh", "config")


def full_name(host: Host, worker: int) -> str:
    """A name that holds even where `worker-N` is taken."""
    return f"{host.route['pod']}-worker-{worker}"


def write(host: Host) -> None:
    os.makedirs(os.path.dirname(config_path(host)), 0o700, exist_ok=True)
    with disk.lock(config_path(host)) as file:
        text = file.read()
        taken = set(os.fsdecode(text).split()) | {peer["address"] for peer in host.route["hosts"]}
        entries = (_entry(host, worker, taken) for worker in range(len(host.route["hosts"])))
        disk.write_file(os.path.join(host.folder, "ssh_config"), os.fsencode("".join(entries)))
        if _include(host) not in text:
            file.seek(0)
            file.write(_include(host) + text)


def remove(host: Host) -> None:
    if os.path.exists(os.path.join(host.folder, "ssh_config")):
        cut(config_path(host), _include(host))
        if os.path.exists(config_path(host)) and not os.path.getsize(config_path(host)):
            os.unlink(config_path(host))


def cut(path: str, piece: bytes) -> None:
    """Takes a piece out of a file in place, which keeps its mode and any link to it."""
    if os.path.exists(path):
        with disk.lock(path) as file:
            text = file.read()
            if piece in text:
                file.seek(0)
                file.write(text.replace(piece, b""))
                file.truncate()


def _include(host: Host) -> bytes:
    comment = f"# The workers of {host.route['pod']}. `onepod down` removes these two lines."
    return os.fsencode(f'{comment}\nInclude "{host.folder}/ssh_config"\n')


def _entry(host: Host, worker: int, taken: set[str]) -> str:
    peer, short = host.route["hosts"][worker], f"worker-{worker}"
    folder = host.folder.replace("%", "%%")
    options = {
        "HostName": peer["address"].replace("%", "%%"),
        "User": peer["user"] and f'"{peer["user"]}"',
        "Port": peer["port"],
        "IdentityFile": f'"{folder}/pod_key"',
        "IdentitiesOnly": "yes",
        "HostKeyAlias": short,
        "UserKnownHostsFile": f'"{folder}/known_hosts"',
        "StrictHostKeyChecking": "yes" if peer["keys"] else "accept-new",
        "CheckHostIP": "no",
        "UpdateHostKeys": "no",
    }
    is_taken = any(fnmatchcase(short, word) for word in taken if "worker" in word)
    lines = "".join(f"  {name} {value}\n" for name, value in options.items() if value)
    return f"Host {full_name(host, worker)}{'' if is_taken else ' ' + short}\n{lines}"
