"""The Compute Engine metadata server. It is asked only where there is known to be one."""

from __future__ import annotations

from onepod.cluster.model import ClusterError
from onepod.cluster.values import tidy, variable

_TIMEOUT_SECONDS = 5
_TRIES = 3


def server() -> str:
    """Its address, or "" off Compute Engine. Finding out by asking would take seconds."""
    if named := variable("GCE_METADATA_HOST") or variable("GCE_METADATA_IP"):
        return named
    try:
        with open("/sys/class/dmi/id/product_name", "rb") as file:
            return "169.254.169.254" if b"Google Compute Engine" in file.read() else ""
    except OSError:
        return ""


def get(path: str) -> str:
    """A value, or "" if there is no such value or no server."""
    where = server()
    if not where:
        return ""
    import http.client  # which, unlike urllib, never goes through a proxy
    import time

    for attempt in range(_TRIES):
        time.sleep(0.2 * attempt)
        try:
            connection = http.client.HTTPConnection(where, timeout=_TIMEOUT_SECONDS)
            try:
                headers = {"Metadata-Flavor": "Google"}
                connection.request("GET", f"/computeMetadata/v1/{path}", headers=headers)
                response = connection.getresponse()
                status, body = response.status, response.read()
            finally:
                connection.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", "") or str(error)
            break
        if status in (200, 404):
            return body.decode(errors="replace").strip() if status == 200 else ""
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
