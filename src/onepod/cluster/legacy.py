"""The five variables that early pod runtimes need and do not work out for themselves."""

from __future__ import annotations

from onepod.cluster import metadata
from onepod.cluster.model import Cluster, ClusterError
from onepod.cluster.sources import resolve
from onepod.cluster.values import join, variable

_PORT = "8476"
_CHIPS_PER_HOST = (2, 2, 1)
# How the hosts of a v2 or v3 slice are laid out, by their number. Each has 8 cores.
_HOST_BOUNDS = {
    1: "1,1,1",
    4: "2,2,1",
    16: "4,4,1",
    32: "4,8,1",
    64: "8,8,1",
    128: "8,16,1",
    256: "16,16,1",
}


def legacy_env(
    cluster: Cluster | None = None, type: str = "", topology: str = ""
) -> dict[str, str]:
    """The variables for one host, by default this one.

    The accelerator `type` and, after v3, the `topology` come from the host unless given.
    """
    cluster = cluster or resolve()
    peers = cluster.slice_hosts
    chips, hosts = _bounds(type or _own_type(), topology, len(peers))
    return {
        "CLOUD_TPU_TASK_ID": str(cluster.worker_in_slice),
        "TPU_CHIPS_PER_HOST_BOUNDS": chips,
        "TPU_HOST_BOUNDS": hosts,
        "TPU_MESH_CONTROLLER_ADDRESS": join(peers[0], _PORT),
        "TPU_MESH_CONTROLLER_PORT": _PORT,
    }


def _own_type() -> str:
    found = variable("TPU_ACCELERATOR_TYPE") or variable("ONEPOD_TYPE")
    if found := found or metadata.attribute("accelerator-type"):
        return found
    raise ClusterError(
        "the accelerator type is not known", "Set TPU_ACCELERATOR_TYPE, to v3-32 for example."
    )


def _bounds(type: str, topology: str, count: int) -> tuple[str, str]:
    """The chips of a host and the hosts of the slice, along each axis."""
    generation, _, size = type.strip().lower().partition("-")
    if generation in ("v2", "v3"):
        if count not in _HOST_BOUNDS or size != str(8 * count):
            sizes = ", ".join(str(8 * hosts) for hosts in _HOST_BOUNDS)
            raise ClusterError(
                f"the type {type} does not fit a slice of {count} host{'s' if count != 1 else ''}",
                f"A {generation} host has 8 cores, and the sizes are {sizes}.",
            )
        return _commas(_CHIPS_PER_HOST), _HOST_BOUNDS[count]
    topology = topology or variable("TPU_TOPOLOGY") or metadata.tpu_env().get("TOPOLOGY", "")
    axes = [axis.strip() for axis in topology.lower().split("x")]
    if len(axes) in (2, 3) and all(axis.isascii() and axis.isdigit() for axis in axes):
        x, y, z = (*map(int, axes), 1)[:3]
        if count == 1:
            return _commas((x, y, z)), _HOST_BOUNDS[1]
        if x * y * z == 4 * count and not (x % 2 or y % 2):
            return _commas(_CHIPS_PER_HOST), _commas((x // 2, y // 2, z))
    raise ClusterError(
        f"the layout of {count} hosts of {type} cannot be told from the topology {topology!r}",
        "Set TPU_TOPOLOGY, to 2x2x4 for example.",
    )


def _commas(numbers: tuple[int, ...]) -> str:
    return ",".join(map(str, numbers))
