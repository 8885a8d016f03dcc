"""Calls to Google through its client libraries, with retries, and errors in onepod's words."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth_errors
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud import tpu_v2
from google.cloud.tpu_v2.services.tpu.transports import TpuRestTransport
from google.rpc.code_pb2 import Code

from onepod.providers.cloud import Cloud, Connection
from onepod.providers.tpu_api.failures import (
    Action,
    Failure,
    Refusal,
    expired_credentials,
    explain,
    is_passing,
)
from onepod.spec.errors import CloudError

T = TypeVar("T")
TIMEOUT = 60.0  # for one HTTP request
ATTEMPTS = 8  # about half a minute of pauses in all
_STATUS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    501: "UNIMPLEMENTED",
}
log = logging.getLogger(__name__)


class Services:
    """The libraries' clients for one connection, each made when first used."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.compute_url = f"{connection.compute}/compute/v1"

    @cached_property
    def tpu(self) -> Any:
        return tpu_v2.TpuClient(transport=self._transport(TpuRestTransport, self._connection.tpu))

    @cached_property
    def os_login(self) -> Any:
        from google.cloud.oslogin_v1.services import os_login_service as service

        kind = service.OsLoginServiceClient.get_transport_class("rest")
        return service.OsLoginServiceClient(
            transport=self._transport(kind, self._connection.os_login)
        )

    def get_json(self, url: str) -> Any:
        with AuthorizedSession(self._connection.credentials) as session:
            session.trust_env = self._connection.proxied
            return _json(session.get(url, timeout=TIMEOUT))

    def email(self) -> str:
        """Whose credentials these are, or "" if the token does not say."""
        credentials = self._connection.credentials
        with requests.Session() as session:
            session.trust_env = self._connection.proxied
            if not credentials.valid:
                credentials.refresh(Request(session))
            if "@" in (email := getattr(credentials, "service_account_email", None) or ""):
                return email
            form = {"access_token": credentials.token}
            reply = session.post(self._connection.token_info, form, timeout=TIMEOUT)
            return str(_json(reply).get("email", ""))

    def _transport(self, kind: Any, url: str) -> Any:
        transport = kind(host=url, credentials=self._connection.credentials)
        transport._session.trust_env = self._connection.proxied  # it has no public setting
        return transport


class Client:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._lock = threading.Lock()
        self._services: Services | None = None

    def call(self, action: Action, send: Callable[[Services], T]) -> T:
        """`send` must be safe to repeat: its reply may be lost after it took effect."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return send(self._connected())
            except (GoogleAPICallError, requests.HTTPError) as error:
                failure = _failure(error)
                problem = explain(failure, action)
                if not is_passing(failure):
                    raise problem from None
            except (requests.RequestException, auth_errors.TransportError) as error:
                problem = self._unreachable(action, error)
            except auth_errors.GoogleAuthError as error:
                if not (error.retryable or isinstance(error.__cause__, auth_errors.TransportError)):
                    raise expired_credentials(str(error.args[0] if error.args else "")) from None
                problem = self._unreachable(action, error)
            if attempt < ATTEMPTS:
                log.debug("trying again after: %s", problem)
                time.sleep(min(0.1 * 2.5 ** (attempt - 1), 12) * random.uniform(0.7, 1.3))
        raise problem

    def find(self, action: Action, send: Callable[[Services], T]) -> T | None:
        """As `call`, with None for what does not exist."""
        try:
            return self.call(action, send)
        except Refusal as refusal:
            if refusal.status != "NOT_FOUND":
                raise
            return None

    def operate(self, action: Action, send: Callable[[Services], Any], seconds: float) -> None:
        """Starts an operation and waits for its end. The library's own wait is a second a poll."""
        operation = self.call(action, send).operation
        request = {"name": operation.name}
        for _ in polls(seconds):
            if not operation.done:
                operation = self.call(
                    action, lambda services: services.tpu.get_operation(request, timeout=TIMEOUT)
                )
            if operation.error.code:
                raise explain(failure_of(operation.error), action)
            if operation.done:
                return
        raise CloudError(
            f"Google took over {seconds / 60:.0f} minutes to {action.words}",
            "It may still finish. Run the command again to find out.",
        )

    def _connected(self) -> Services:
        with self._lock:
            if self._services is None:
                self._services = Services(self._cloud.connect())
            return self._services

    def _unreachable(self, action: Action, error: Exception) -> CloudError:
        self._services = None  # the endpoint may have moved
        return CloudError(
            f"could not reach Google Cloud to {action.words}",
            str(error),
            "Check this machine's network and proxy settings.",
        )


def polls(seconds: float) -> Iterator[None]:
    """Yields at once, then at growing intervals until the time is up."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < seconds:
        time.sleep(min(0.02 + waited / 4, 5))
        yield


def failure_of(status: Any) -> Failure:
    """From a google.rpc.Status."""
    name = Code.Name(status.code) if status.code in Code.values() else "UNKNOWN"
    return Failure(name, status.message)


def _json(response: requests.Response) -> Any:
    response.raise_for_status()
    return response.json()


def _failure(error: Any) -> Failure:
    code = error.response.status_code if error.response is not None else error.code or 500
    status = _STATUS.get(code, "UNAVAILABLE" if code >= 500 else "UNKNOWN")
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # a proxy's page, say
        body = error.response.json()["error"]
        reasons = [detail["reason"] for detail in body.get("details", []) if "reason" in detail]
        if body.get("status", "UNKNOWN") != "UNKNOWN":
            status = body["status"]
        return Failure(status, body["message"], reasons[0] if reasons else "")
    return Failure(status, f"HTTP status {code}")
