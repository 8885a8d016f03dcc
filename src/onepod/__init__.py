"""Use a Cloud TPU pod like one machine.

`__all__` is the public surface; everything else is private. Names load on first use, which keeps
the command line's start short.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onepod import cluster
    from onepod.api.functions import connect, down, pods, run, up
    from onepod.api.pod import Pod
    from onepod.hosts.execute import ExecResult, HostResult
    from onepod.jobs.base import Job
    from onepod.model.errors import (
        AccessError,
        BusyError,
        CapacityError,
        CloudError,
        HostError,
        LinkError,
        NotFoundError,
        OnepodError,
        QuotaError,
        RemoteError,
        SetupError,
        UsageError,
    )
    from onepod.model.jobs import JobStatus
    from onepod.model.pods import PodInfo
    from onepod.model.progress import Progress
    from onepod.sweeps.function import sweep

__version__ = "0.1.0"
__all__ = [
    "AccessError",
    "BusyError",
    "CapacityError",
    "CloudError",
    "ExecResult",
    "HostError",
    "HostResult",
    "Job",
    "JobStatus",
    "LinkError",
    "NotFoundError",
    "OnepodError",
    "Pod",
    "PodInfo",
    "Progress",
    "QuotaError",
    "RemoteError",
    "SetupError",
    "UsageError",
    "cluster",
    "connect",
    "down",
    "pods",
    "run",
    "sweep",
    "up",
]

_MODULES = {
    **dict.fromkeys(__all__, "model.errors"),
    **dict.fromkeys(("connect", "down", "pods", "run", "up"), "api.functions"),
    "ExecResult": "hosts.execute",
    "HostResult": "hosts.execute",
    "Job": "jobs.base",
    "JobStatus": "model.jobs",
    "Pod": "api.pod",
    "PodInfo": "model.pods",
    "Progress": "model.progress",
    "sweep": "sweeps.function",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:  # first, since `from onepod import forkserver` asks here too
        raise AttributeError(f"module 'onepod' has no attribute {name!r}")
    from importlib import import_module

    if name == "cluster":
        return import_module("onepod.cluster")
    return getattr(import_module(f"onepod.{_MODULES[name]}"), name)


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]
