"""What the metadata server says of this host and its pod."""

from __future__ import annotations

import time

from onepod.base import metadata
from onepod.cluster.model import ClusterError
from onepod.cluster.values import tidy, variable

_TIMEOUT_SECONDS = 5
_TRIES = 3


def server() -> str:
    return metadata.server(variable("GCE_METADATA_HOST") or variable("GCE_METADATA_IP"))


def get(path: str) -> str:
    """A value, or "" if there is no such value or no server."""
    where = server()
    if not where:
        return ""
    for attempt in range(_TRIES):
        time.sleep(0.2 * attempt)
        try:
            status, value = metadata.ask(where, path, _TIMEOUT_SECONDS)
        except OSError as error:
            cause = error.strerror or str(error)
            break
        if status in (200, 404):
            return value if status == 200 else ""
        cause = f"HTTP {status}"
        if status < 500 and status != 429:
            break
    raise ClusterError(f"the metadata server at {where} did not give {path}: {cause}")


def attribute(name: str) -> str:
    return get(f"instance/attributes/{name}")


def tpu_env() -> dict[str, str]:
    """The attribute that holds lines of KEY: 'value'."""
    rows = (line.partition(":") for line in attribute("tpu-env").splitlines())
    return {key.strip(): tidy(value) for key, colon, value in rows if colon}
