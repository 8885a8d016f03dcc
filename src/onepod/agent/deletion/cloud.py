"""Deletes resources with the host's own service account."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.request

from onepod.base import metadata
from onepod.base.storage import opener


def delete(url: str) -> str:
    """Why the cloud did not take the request, or "". What does not exist counts as deleted."""
    try:
        if not (token := metadata.token()):
            return "its hosts have no service account"
        headers = {"Authorization": f"Bearer {token}"}
        try:
            opener(url).open(
                urllib.request.Request(url, headers=headers, method="DELETE"), timeout=20
            ).close()
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 404:
                    return f"HTTP {error.code}: {json.load(error)['error']['message']}"
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
        return f"no answer from the cloud: {getattr(error, 'reason', error)}"
    return ""
