"""Use a Cloud TPU pod like one machine.

`__all__` is the public surface; everything else is private. Names load on first use, which keeps
the command line's start short.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from onepod import cluster
    from onepod.pod.api import connect, down, pods, run, up
    from onepod.pod.execute import ExecResult, HostResult
    from onepod.pod.job import Job
    from onepod.pod.jobs import JobStatus
    from onepod.pod.pod import Pod
    from onepod.spec.errors import (
        AccessError,
        BusyError,
        CapacityError,
        CloudError,
        HostError,
        LinkError,
        NotFoundError,
        OnepodError,
        QuotaError,
        SetupError,
        UsageError,
    )
    from onepod.spec.pods import PodInfo
    from onepod.spec.progress import Progress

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
    "SetupError",
    "UsageError",
    "cluster",
    "connect",
    "down",
    "pods",
    "run",
    "up",
]

_MODULES = {
    **dict.fromkeys(__all__, "spec.errors"),
    **dict.fromkeys(("connect", "down", "pods", "run", "up"), "pod.api"),
    "ExecResult": "pod.execute",
    "HostResult": "pod.execute",
    "Job": "pod.job",
    "JobStatus": "pod.jobs",
    "Pod": "pod.pod",
    "PodInfo": "spec.pods",
    "Progress": "spec.progress",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "cluster":
        return import_module("onepod.cluster")
    if name not in _MODULES:
        raise AttributeError(f"module 'onepod' has no attribute {name!r}")
    return getattr(import_module(f"onepod.{_MODULES[name]}"), name)


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]
