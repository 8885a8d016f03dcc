"""Whether a VM uses OS Login, and how a key gets into the user's profile."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import TypedDict
from urllib.parse import quote

from onepod.providers.google.cloud import LOG_IN
from onepod.providers.google.failures import Action, Refusal
from onepod.providers.google.rest import Call, Client
from onepod.spec.errors import AccessError

_SECOND_FACTORS = {
    "enable-oslogin-2fa": "two-step verification",
    "enable-oslogin-certificates": "certificates",
    "enable-oslogin-sk": "security keys",
}
log = logging.getLogger(__name__)


class Account(TypedDict, total=False):
    primary: bool
    username: str


class Key(TypedDict, total=False):
    key: str
    expirationTimeUsec: str


class Profile(TypedDict, total=False):
    posixAccounts: list[Account]
    sshPublicKeys: dict[str, Key]


def project_metadata(client: Client, project: str) -> dict[str, str]:
    """Empty if it may not be read. The TPU roles do not include that permission."""
    action = Action(f"read the metadata of {project}", project, "compute")
    try:
        document = client.send(action, Call("GET", f"compute/v1/projects/{project}"))
    except (AccessError, Refusal) as error:
        log.info("taking OS Login to be off unless the node says otherwise: %s", error)
        return {}
    items = document.get("commonInstanceMetadata", {}).get("items", [])
    return {item["key"]: item.get("value", "") for item in items}


def is_on(metadata: Mapping[str, str], key: str = "enable-oslogin") -> bool:
    return metadata.get(key, "").strip().lower() in ("true", "1", "y", "yes")


def refuse_second_factors(pod: str, metadata: Mapping[str, str], update_command: str) -> None:
    for key, words in _SECOND_FACTORS.items():
        if is_on(metadata, key):
            raise AccessError(
                f"{pod} requires OS Login with {words}, which onepod cannot give",
                "onepod logs in with a plain key and no prompt.",
                f"If your policy allows, run: {update_command} {key}=FALSE",
            )


def add_key(client: Client, project: str, key: str) -> str:
    """Returns the account's user name on hosts."""
    action = Action("add an SSH key to your OS Login profile", project, "oslogin")
    email = client.email(action)
    if not email:
        raise AccessError(
            "the pod uses OS Login, and the credentials do not say whose they are",
            "They lack the userinfo.email scope.",
            LOG_IN,
        )
    user, query = f"v1/users/{quote(email, safe='@')}", {"projectId": project}
    profile: Profile = client.send(action, Call("GET", f"{user}/loginProfile", query))
    if not profile.get("posixAccounts") or not _has_for_good(profile, key):
        call = Call("POST", f"{user}:importSshPublicKey", query, {"key": key})
        profile = client.send(action, call).get("loginProfile", {})
    accounts = [account for account in profile.get("posixAccounts", []) if "username" in account]
    if not accounts:
        raise AccessError(
            f"{email} has no POSIX account in OS Login",
            "Ask your organization's administrator to allow one.",
        )
    return max(accounts, key=lambda account: account.get("primary", False))["username"]


def _has_for_good(profile: Profile, key: str) -> bool:
    return any(
        held.get("key", "").split()[:2] == key.split() and "expirationTimeUsec" not in held
        for held in profile.get("sshPublicKeys", {}).values()
    )
