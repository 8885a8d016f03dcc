"""The pods that this machine is connected to. A warm command reads this and no more."""

from __future__ import annotations

import os

from onepod.agent import disk
from onepod.link.client import Link
from onepod.spec.pods import Host, Place, PodInfo
from onepod.spec.realm import Realm

_FORMAT = 1


def remember(realm: Realm, info: PodInfo) -> None:
    disk.write_json(_path(realm, info.place.name), {"format": _FORMAT, **info._asdict()})


def recall(realm: Realm, name: str) -> PodInfo | None:
    saved = None if "/" in name else disk.read_json(_path(realm, name))
    if not saved or saved["format"] != _FORMAT:
        return None
    fields = {key: saved[key] for key in PodInfo._fields if key in saved}
    fields.update(
        place=Place(*saved["place"]),
        hosts=tuple(Host(*host) for host in saved["hosts"]),
        symptoms=tuple(saved["symptoms"]),
    )
    return PodInfo(**fields)


def names(realm: Realm) -> list[str]:
    folder = os.path.dirname(realm.pod_folder("any"))
    found = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in found if os.path.exists(_path(realm, name)))


def forget(realm: Realm, name: str) -> None:
    """Closes the link, and drops the pod's key, its hosts' keys and what was synced."""
    import shutil

    Link(realm.pod_folder(name)).stop()
    shutil.rmtree(realm.pod_folder(name), ignore_errors=True)


def _path(realm: Realm, name: str) -> str:
    return os.path.join(realm.pod_folder(name), "pod.json")
