"""Providers supply hosts. Adding one is adding a row to the table."""

from __future__ import annotations

from importlib import import_module

from onepod.model.errors import UsageError, did_you_mean
from onepod.model.pods import AGENT
from onepod.model.realm import Realm
from onepod.providers.base import Provider

# Module, class, and the backend that runs its pods' jobs.
# Loaded on demand: cloud libraries take a second to import.
_PROVIDERS = {
    "tpu-api": ("onepod.providers.tpu_api", "TpuApi", AGENT),
    "hosts": ("onepod.providers.hosts.provider", "Hosts", AGENT),
    "gke": ("onepod.providers.gke", "Gke", "jobset"),
}


def get_provider(name: str, realm: Realm) -> Provider:
    module, attribute, _ = _row(name)
    provider: Provider = getattr(import_module(module), attribute)(realm)
    return provider


def backend_name(provider: str) -> str:
    return _row(provider)[2]


def _row(name: str) -> tuple[str, str, str]:
    key = name.strip().lower().replace("_", "-")
    if key not in _PROVIDERS:
        raise UsageError(
            f"unknown provider {name!r}",
            did_you_mean(key, _PROVIDERS) or f"The providers are {', '.join(_PROVIDERS)}.",
        )
    return _PROVIDERS[key]
