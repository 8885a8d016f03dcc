"""Google's clients for Cloud Storage and BigQuery. A rehearsal never reaches the real services."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from onepod.model.errors import AccessError, CloudError, UsageError
from onepod.model.realm import Realm
from onepod.providers.google.cloud import get_cloud

PATIENCE = 30.0  # seconds for which a call is tried again


class Service(NamedTuple):
    title: str
    module: str
    extra: str
    variable: str  # Google's own name for the address of a stand-in


STORAGE = Service("Cloud Storage", "google.cloud.storage", "gcs", "STORAGE_EMULATOR_HOST")
BIGQUERY = Service("BigQuery", "google.cloud.bigquery", "bigquery", "BIGQUERY_EMULATOR_HOST")


def stand_in(realm: Realm, service: Service) -> str:
    """Its address, or "" for the real service."""
    url = os.environ.get(service.variable, "").strip().rstrip("/")
    url = f"http://{url}" if url and "://" not in url else url
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        raise UsageError(f"{service.variable} is not an address: {url}") from None
    if realm.emulated and (not url or host.endswith("googleapis.com")):
        raise UsageError(
            f"the emulator has no {service.title}, and a rehearsal never uses the real one",
            f"Set {service.variable} to a stand-in, such as http://127.0.0.1:9050.",
        )
    return url


def connect(realm: Realm, service: Service, project: str | None = None) -> Any:
    """Makes no call, so it also serves as a check."""
    url = stand_in(realm, service)
    try:
        module = importlib.import_module(service.module)
    except ImportError:
        raise UsageError(
            f"{service.title} needs onepod's extra {service.extra!r}",
            f"In your clone of onepod, run: pip install '.[{service.extra}]'",
        ) from None
    if not url:
        return module.Client(project, get_cloud(realm).connect().credentials)
    from google.auth.credentials import AnonymousCredentials

    return module.Client(project, AnonymousCredentials(), client_options={"api_endpoint": url})


def retry(service: Service) -> Any:
    """The client's own rule for trying again, with less patience than its minutes."""
    return importlib.import_module(f"{service.module}.retry").DEFAULT_RETRY.with_timeout(PATIENCE)


@contextlib.contextmanager
def explained(doing: str, *hints: str) -> Iterator[None]:
    """Turns the clients' errors into onepod's."""
    import requests
    from google.api_core import exceptions
    from google.auth.exceptions import GoogleAuthError

    try:
        yield
    except (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException) as error:
        cause = error.cause if isinstance(error, exceptions.RetryError) else error
        denied = isinstance(cause, (exceptions.Forbidden, exceptions.Unauthorized, GoogleAuthError))
        text = str(getattr(cause, "message", cause)).partition("\n")[0]
        if isinstance(cause, requests.ConnectionError):
            text = "The service could not be reached."
        raise (AccessError if denied else CloudError)(f"could not {doing}", text, *hints) from None
