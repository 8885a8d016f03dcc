"""Lets this machine into a pod: who logs in, by which route, and which host keys to expect."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from google.cloud import tpu_v2

from onepod.providers.cloud import Cloud
from onepod.providers.tpu_api import keys, states
from onepod.providers.tpu_api.client import TIMEOUT, Client, polls
from onepod.providers.tpu_api.failures import Action, Refusal
from onepod.spec.errors import AccessError, LinkError
from onepod.spec.pods import Access, Login, Place

KEY_PATIENCE = 120.0
_HOST_KEY_SECONDS = 20
_UNSUPPORTED = {
    "enable-oslogin-2fa": "two-step verification",
    "enable-oslogin-certificates": "certificates",
    "enable-oslogin-sk": "security keys",
}
log = logging.getLogger(__name__)


class Guest(NamedTuple):
    """What a host has published about itself."""

    instance: str = ""
    host_keys: tuple[str, ...] = ()


def grant(
    client: Client,
    cloud: Cloud,
    place: Place,
    nodes: Sequence[tpu_v2.Node],
    user_key: str,
    pod_key: str,
) -> Access:
    public = [keys.bare_key(key) for key in (user_key, pod_key) if key]
    with ThreadPoolExecutor(8) as pool:
        published = [pool.submit(_guests, client, place, node) for node in nodes]
        metadata = {**_project_metadata(client, place.project), **nodes[0].metadata}
        if _is_on(metadata, "enable-oslogin"):
            _refuse_second_factors(place, metadata)
            # Never the pod's key: a key in a profile opens every VM that the account may use.
            user = keys.add_to_profile(client, place.project, keys.bare_key(user_key))
        else:
            user = keys.local_user()
            list(
                pool.map(lambda n: keys.add_to_node(client, place.project, n, user, public), nodes)
            )
        guests = [guest for future in published for guest in future.result()]

    endpoints = [endpoint for node in nodes for endpoint in states.endpoints(node)]
    common, logins = cloud.ssh_options(), []
    for host, endpoint, guest in zip(states.hosts(nodes), endpoints, guests, strict=True):
        external, options = endpoint.access_config.external_ip, common
        if not external and not cloud.reaches_internal_addresses():
            options += ("-o", f"ProxyCommand={_tunnel(cloud, place, guest)}")
        logins.append(Login(host, external or host.address, user, 0, options, guest.host_keys))
    return Access(tuple(logins), patience=KEY_PATIENCE)


def _is_on(metadata: Mapping[str, str], key: str) -> bool:
    return metadata.get(key, "").strip().lower() in ("true", "1", "y", "yes")


def _refuse_second_factors(place: Place, metadata: Mapping[str, str]) -> None:
    for key, words in _UNSUPPORTED.items():
        if _is_on(metadata, key):
            raise AccessError(
                f"{place.name} requires OS Login with {words}, which onepod cannot give",
                "onepod logs in with a plain key and no prompt.",
                f"If your policy allows, run: gcloud compute tpus tpu-vm update {place.name} "
                f"--zone {place.zone} --update-metadata {key}=FALSE",
            )


def _project_metadata(client: Client, project: str) -> dict[str, str]:
    """Empty if it may not be read. The TPU roles do not include that permission."""
    try:
        document = client.call(
            Action(f"read the metadata of {project}", project, "compute"),
            lambda services: services.get_json(f"{services.compute_url}/projects/{project}"),
        )
    except (AccessError, Refusal) as error:
        log.info("taking OS Login to be off unless the node says otherwise: %s", error)
        return {}
    items = document.get("commonInstanceMetadata", {}).get("items", [])
    return {item["key"]: item.get("value", "") for item in items}


def _guests(client: Client, place: Place, node: tpu_v2.Node) -> list[Guest]:
    """One for each host. Hosts publish their keys shortly after the node turns ready."""
    action = Action(f"read the host keys of {place.name}", place.project)
    count, request = len(states.endpoints(node)), {"name": node.name}
    guests = [Guest()] * count
    for _ in polls(_HOST_KEY_SECONDS):
        try:
            replies = client.call(
                action, lambda s: s.tpu.get_guest_attributes(request, timeout=TIMEOUT)
            ).guest_attributes
        except (AccessError, Refusal) as error:
            if getattr(error, "status", "") == "NOT_FOUND":  # nothing is published yet
                continue
            log.info("host keys will be trusted on first use: %s", error)
            break
        if len(replies) == count:  # only their order says whose they are
            guests = [_guest(reply) for reply in replies]
            if all(guest.host_keys for guest in guests):
                break
    return guests


def _guest(attributes: tpu_v2.GuestAttributes) -> Guest:
    """A host writes these itself, so nothing odd may pass into a command or known_hosts."""
    items = {item.key: item.value.strip() for item in attributes.query_value.items}
    lines = (f"{key} {value}" for key, value in items.items())
    host_keys = [x for x in lines if re.fullmatch(r"(ssh|ecdsa)-[-\w]+ [A-Za-z0-9+/=]+", x)]
    instance = items.get("hostname", "")
    return Guest(instance if re.fullmatch(r"[a-z][-.\w]*", instance) else "", tuple(host_keys))


def _tunnel(cloud: Cloud, place: Place, guest: Guest) -> str:
    if not guest.instance:
        raise LinkError(
            f"{place.name} has no external address, and its hosts' names cannot be read",
            "An IAP tunnel needs them. They are guest attributes, which the organization policy "
            "compute.disableGuestAttributesAccess hides.",
            "Lift that policy, or run onepod on a VM in the pod's network.",
        )
    return cloud.tunnel(place, guest.instance)
