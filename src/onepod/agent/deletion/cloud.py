"""Deletes resources with the host's own service account."""

from __future__ import annotations

import http.client
import json
import urllib.error
import urllib.request

from onepod.base import metadata
from onepod.base.storage import opener
from onepod.protocol import messages as m


def delete(url: str) -> m.Refused:
    """With no refusal if the cloud took the request. What does not exist counts as deleted."""
    try:
        if not (token := metadata.token()):
            return {"status": 0, "refusal": "its hosts have no service account"}
        headers = {"Authorization": f"Bearer {token}"}
        try:
            opener(url).open(
                urllib.request.Request(url, headers=headers, method="DELETE"), timeout=20
            ).close()
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 404:
                    said = json.load(error)["error"]["message"]
                    return {"status": error.code, "refusal": f"HTTP {error.code}: {said}"}
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError) as error:
        cause = getattr(error, "reason", error)
        return {"status": 0, "refusal": f"no answer from the cloud: {cause}"}
    return {"status": 0, "refusal": ""}
