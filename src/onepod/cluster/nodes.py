"""Reads one node from the TPU API, with no Google library."""

from __future__ import annotations

import json
import urllib.error
import urllib.parse
import urllib.request
from importlib import import_module
from typing import Any

from onepod.cluster import metadata
from onepod.cluster.model import ClusterError
from onepod.cluster.values import variable

_ENDPOINT = "https://tpu.googleapis.com"
_TIMEOUT_SECONDS = 30
_HINTS = {
    401: "Pass credentials that are still valid.",
    403: "The account needs the permission tpu.nodes.get, and a VM the cloud-platform scope.",
    404: "Check the name, the zone and the project.",
}


def get_node(name: str, credentials: Any, endpoint: str) -> dict[str, Any]:
    """`name` is projects/P/locations/Z/nodes/N."""
    base = endpoint or variable("CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU") or _ENDPOINT
    url = f"{base.rstrip('/')}/v2/{urllib.parse.quote(name)}"
    token = _token(credentials)
    try:
        request = urllib.request.Request(url)
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        is_local = urllib.parse.urlsplit(url).hostname in ("127.0.0.1", "localhost")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            return dict(json.load(response))
    except urllib.error.HTTPError as error:
        with error:
            cause = f"HTTP {error.code} {error.reason}"
        raise ClusterError(f"could not look up {name}: {cause}", _HINTS.get(error.code)) from None
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "reason", error)).replace(token, "***")
        raise ClusterError(f"could not look up {name} at {base}: {cause}") from None


def _token(credentials: Any) -> str:
    if credentials in (None, "default"):
        return _default_token()
    if isinstance(credentials, str):
        return credentials.strip()
    if hasattr(credentials, "get_access_token"):  # oauth2client's
        return str(credentials.get_access_token().access_token)
    if not credentials.valid:  # google-auth's, so that library is there
        credentials.refresh(import_module("google.auth.transport.requests").Request())
    return str(credentials.token)


def _default_token() -> str:
    if path := variable("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"):
        try:
            with open(path, encoding="utf-8") as file:
                return file.read().strip()
        except OSError as error:
            raise ClusterError(f"cannot read the token in {path}: {error.strerror}") from None
    if text := metadata.get("instance/service-accounts/default/token"):
        return str(json.loads(text)["access_token"])
    raise ClusterError(
        "there are no credentials to ask the TPU API with",
        "Off Compute Engine, pass credentials=google.auth.default()[0], or an access token.",
    )
