"""Gets the URLs of [notify] to a supervisor. They are secrets, so no message holds one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from onepod.base import disk
from onepod.config.text import read_text
from onepod.model.errors import UsageError
from onepod.model.project import Project, Target
from onepod.model.realm import Realm
from onepod.providers.google.secrets import read_secret

if TYPE_CHECKING:
    from apprise import Apprise

_WITHHELD = "withheld://"  # in the job's copy of onepod.toml, where a URL was written


def hand_over(realm: Realm, project: Project, cloud_project: str) -> dict[str, str]:
    """Checks every URL. Returns the variables for a supervisor, which reads Secret Manager."""
    handed = {}
    for number, target in enumerate(project.notify, 1):
        service(url := read_url(realm, cloud_project, number, target, os.environ), number)
        if not target.secret:
            handed[target.from_env or _variable(number)] = url
    return handed


def withhold(project: Project, copy: str, is_own_hosts: bool) -> None:
    """Takes the URLs that onepod.toml spells out from its copy in the folder `copy`."""
    urls = [target.url for target in project.notify if target.url]
    work = os.path.join(os.path.expanduser("~"), os.path.basename(project.root))
    # Where this machine is a host, a sync would put the copy in the original's place.
    may_return = is_own_hosts and os.path.realpath(work) == os.path.realpath(project.root)
    if not urls or may_return:
        return
    text = read_text(project.file)
    if not all(url in text for url in urls):
        raise UsageError("a URL of [notify] is written with escapes", "Put it in single quotes.")
    for url in sorted(urls, key=len, reverse=True):
        text = text.replace(url, _WITHHELD)
    disk.write_file(os.path.join(copy, os.path.basename(project.file)), text.encode())


def read_url(
    realm: Realm, cloud_project: str, number: int, target: Target, environ: Mapping[str, str]
) -> str:
    if target.secret:
        return read_secret(realm, cloud_project, target.secret)
    if target.url not in ("", _WITHHELD):
        return target.url
    if url := environ.get(target.from_env or _variable(number)):
        return url
    if target.from_env:
        raise UsageError(
            f"{target.from_env} is not set in this machine's environment",
            f"[notify] takes a URL from there. Run export {target.from_env}=... first.",
        )
    raise UsageError(f"this supervisor was not handed URL {number} of [notify]")


def service(url: str, number: int) -> Apprise:
    from apprise import Apprise, AppriseAsset

    found = Apprise(asset=AppriseAsset(app_id="onepod", app_desc="onepod", async_mode=False))
    with contextlib.suppress(Exception):  # its words may quote the URL
        if found.add(url.strip()) and len(found):
            return found
    raise UsageError(
        f"URL {number} of [notify] is not one that Apprise can use",
        "Check its service's name and its parts. Try it with: apprise -vv -b hello URL",
    )


def _variable(number: int) -> str:
    return f"ONEPOD_NOTIFY_URL_{number}"
