"""Every back end. A provider's row names the one that runs its jobs."""

from importlib import import_module

from onepod.jobs.base import Backend
from onepod.lifecycle.reach import Reach
from onepod.providers.registry import traits

BACKENDS = {"gang": "gang.backend:GangBackend", "jobset": "jobset.backend:JobSetBackend"}


def backend_of(reach: Reach) -> Backend:
    module, name = BACKENDS[traits(reach.session.info.place.provider).backend].split(":")
    backend: Backend = getattr(import_module(f"onepod.jobs.{module}"), name)(reach)
    return backend
