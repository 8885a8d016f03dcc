"""The variables that give a job some of a host's chips, as if they were a whole TPU."""

from __future__ import annotations

from typing import Sequence

from onepod.agent.host import Host
from onepod.base import sockets

_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}


def variables(host: Host, chips: Sequence[int]) -> dict[str, str]:
    """libtpu's settings have an older and a newer name each, and programs read either."""
    mesh, metrics, coordinator = sockets.free_ports(3)
    address, bounds = host.route["hosts"][host.worker]["address"], _BOUNDS[len(chips)]
    found = {
        "ONEPOD_WORKER": "0",
        "ONEPOD_NUM_WORKERS": "1",
        "ONEPOD_SLICE": "0",
        "ONEPOD_NUM_SLICES": "1",
        "ONEPOD_HOSTS": address,
        "ONEPOD_POD_WORKER": str(host.worker),
        "TPU_VISIBLE_CHIPS": ",".join(map(str, chips)),
        **dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"), bounds),
        **dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"), "1,1,1"),
        **dict.fromkeys(("TPU_WORKER_ID", "CLOUD_TPU_TASK_ID"), "0"),
        **dict.fromkeys(
            ("TPU_PROCESS_ADDRESSES", "TPU_MESH_CONTROLLER_ADDRESS"), f"localhost:{mesh}"
        ),
        **dict.fromkeys(("TPU_PROCESS_PORT", "TPU_MESH_CONTROLLER_PORT"), str(mesh)),
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_RUNTIME_METRICS_PORTS": str(metrics),
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "JAX_COORDINATOR_PORT": str(coordinator),
        **dict.fromkeys(
            ("ONEPOD_COORDINATOR", "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"),
            f"127.0.0.1:{coordinator}",
        ),
    }
    if host.route["hosts"][-1]["slice"]:  # or JAX finds the other slices in the metadata
        found.update(MEGASCALE_NUM_SLICES="1", MEGASCALE_SLICE_ID="0")
        found["MEGASCALE_COORDINATOR_ADDRESS"] = "localhost"
    return found
