"""Puts public keys where hosts look for them: in a node's metadata, or an OS Login profile."""

from __future__ import annotations

import getpass
import re
from collections.abc import Mapping, Sequence
from typing import Any

from google.cloud import tpu_v2

from onepod.providers.cloud import LOG_IN
from onepod.providers.tpu_api.client import TIMEOUT, Client, Services, polls
from onepod.providers.tpu_api.failures import Action, Refusal
from onepod.providers.tpu_api.states import short
from onepod.spec.errors import AccessError, CloudError, UsageError

_UPDATE_SECONDS = 600


def bare_key(line: str) -> str:
    """A public key without its comment."""
    match = re.fullmatch(r"((?:ssh|ecdsa|sk)-\S+) ([A-Za-z0-9+/=]+)(?: .*)?", line.strip())
    if not match:
        raise UsageError("a key is not an OpenSSH public key", "It is one line: TYPE BASE64")
    return f"{match[1]} {match[2]}"


def local_user() -> str:
    """The name that gcloud would log in with, so that both land in one home folder."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = ""
    usable = name != "root" and re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", name, re.ASCII)
    return name if usable else "onepod"


def with_keys(existing: str, user: str, keys: Sequence[str]) -> str:
    """The value of `ssh-keys` with the keys that it lacks added."""
    # A line marked google-ssh expires, so it does not count.
    present = {" ".join(x.split()[:2]) for x in existing.splitlines() if "google-ssh" not in x}
    new = [f"{user}:{key} onepod" for key in dict.fromkeys(keys) if f"{user}:{key}" not in present]
    return "\n".join(filter(None, [existing.rstrip("\n"), *new])) if new else existing


def add_to_node(
    client: Client, project: str, node: tpu_v2.Node, user: str, keys: Sequence[str]
) -> None:
    """Reads back after each write: the API has no way to make one conditional."""
    action, name = Action(f"add an SSH key to {short(node.name)}", project), node.name

    def update(services: Services) -> Any:
        # Read here, so that a retry does not undo what others wrote in the meantime.
        metadata = dict(services.tpu.get_node(name=name, timeout=TIMEOUT).metadata)
        metadata["ssh-keys"] = with_keys(metadata.get("ssh-keys", ""), user, keys)
        changed, mask = tpu_v2.Node(name=name, metadata=metadata), {"paths": ["metadata"]}
        return services.tpu.update_node({"node": changed, "update_mask": mask}, timeout=TIMEOUT)

    for _ in polls(_UPDATE_SECONDS):
        if _has(node.metadata, user, keys):
            return
        try:
            client.operate(action, update, _UPDATE_SECONDS)
        except Refusal as refusal:
            if refusal.status not in ("ABORTED", "ALREADY_EXISTS"):  # both are HTTP's 409
                raise
        node = client.call(action, lambda s: s.tpu.get_node(name=name, timeout=TIMEOUT))
    raise CloudError(
        f"could not {action.words}", "Something else keeps updating the node. Try again later."
    )


def add_to_profile(client: Client, project: str, key: str) -> str:
    """Returns the account's user name on hosts."""
    action = Action("add an SSH key to your OS Login profile", project, "oslogin")
    email = client.call(action, Services.email)
    if not email:
        raise AccessError(
            "the pod uses OS Login, and the credentials do not say whose they are",
            "They lack the userinfo.email scope.",
            LOG_IN,
        )
    user = f"users/{email}"
    profile = client.call(
        action,
        lambda s: s.os_login.get_login_profile(
            {"name": user, "project_id": project}, timeout=TIMEOUT
        ),
    )
    lasting = [k.key for k in profile.ssh_public_keys.values() if not k.expiration_time_usec]
    if not profile.posix_accounts or key.split() not in [line.split()[:2] for line in lasting]:
        request = {"parent": user, "ssh_public_key": {"key": key}, "project_id": project}
        profile = client.call(
            action, lambda s: s.os_login.import_ssh_public_key(request, timeout=TIMEOUT)
        ).login_profile
    if not profile.posix_accounts:
        raise AccessError(
            f"{email} has no POSIX account in OS Login",
            "Ask your organization's administrator to allow one.",
        )
    return str(max(profile.posix_accounts, key=lambda account: account.primary).username)


def _has(metadata: Mapping[str, str], user: str, keys: Sequence[str]) -> bool:
    existing = metadata.get("ssh-keys", "")
    return with_keys(existing, user, keys) == existing
