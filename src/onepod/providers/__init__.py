"""Providers supply hosts. Adding one is adding a row to the table."""

from __future__ import annotations

from importlib import import_module

from onepod.providers.base import Provider
from onepod.spec.errors import UsageError, did_you_mean
from onepod.spec.realm import Realm

# Loaded on demand: cloud libraries take a second to import.
_PROVIDERS = {
    "tpu-api": ("onepod.providers.tpu_api", "TpuApi"),
    "hosts": ("onepod.providers.hosts", "Hosts"),
}


def get_provider(name: str, realm: Realm) -> Provider:
    key = name.strip().lower().replace("_", "-")
    if key not in _PROVIDERS:
        raise UsageError(
            f"unknown provider {name!r}",
            did_you_mean(key, _PROVIDERS) or f"The providers are {', '.join(_PROVIDERS)}.",
        )
    module, attribute = _PROVIDERS[key]
    provider: Provider = getattr(import_module(module), attribute)(realm)
    return provider
