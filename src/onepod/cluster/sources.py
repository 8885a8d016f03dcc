"""The places that tell a host where it is, in the order in which they are asked."""

from __future__ import annotations

from onepod.cluster import metadata
from onepod.cluster.model import Cluster, ClusterError
from onepod.cluster.values import address, hosts, items, join, number, tidy, variable

KUBE_ENDPOINTS = "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS"
_JAX_PORT = "8482"
_MEGASCALE = ("MEGASCALE_NUM_SLICES", "MEGASCALE_SLICE_ID", "MEGASCALE_COORDINATOR_ADDRESS")


def resolve() -> Cluster:
    """This host's place in its pod. Raises ClusterError off a pod, or if a source is garbled."""
    return _from_onepod() or _from_gke() or _from_kube_endpoints() or _from_metadata()


def _from_onepod() -> Cluster | None:
    if not (variable("ONEPOD_HOSTS") or variable("ONEPOD_WORKER")):
        return None
    peers = hosts(variable("ONEPOD_HOSTS"), "ONEPOD_HOSTS")
    count = len(peers)
    why = f"ONEPOD_HOSTS lists {count}."
    worker = number(variable("ONEPOD_WORKER"), "ONEPOD_WORKER", below=count, why=why)
    if number(variable("ONEPOD_NUM_WORKERS") or str(count), "ONEPOD_NUM_WORKERS") != count:
        raise ClusterError(f"ONEPOD_NUM_WORKERS is {variable('ONEPOD_NUM_WORKERS')}", why)
    slices = number(variable("ONEPOD_NUM_SLICES") or "1", "ONEPOD_NUM_SLICES", least=1)
    if count % slices:
        raise ClusterError(f"ONEPOD_NUM_SLICES is {slices}, which gives unequal slices", why)
    mine = worker // (count // slices)
    if number(variable("ONEPOD_SLICE") or str(mine), "ONEPOD_SLICE") != mine:
        raise ClusterError(
            f"ONEPOD_SLICE is {variable('ONEPOD_SLICE')}, but worker {worker} is in slice {mine}",
            f"{why} ONEPOD_NUM_SLICES is {slices}.",
        )
    coordinator = _coordinator(peers[0], "ONEPOD_COORDINATOR")
    return Cluster("onepod", worker, count, mine, slices, peers, coordinator)


def _from_gke() -> Cluster | None:
    name = next(filter(variable, ("TPU_PROCESS_ADDRESSES", "TPU_WORKER_HOSTNAMES")), "")
    if not name:
        return None
    peers = hosts(variable(name), name)
    why = f"{name} lists {len(peers)}."
    worker = number(variable("TPU_WORKER_ID"), "TPU_WORKER_ID", below=len(peers), why=why)
    tpu_env = {}
    if not (all(map(variable, _MEGASCALE)) or variable("TPU_SKIP_MDS_QUERY")):
        try:
            tpu_env = metadata.tpu_env()
        except ClusterError:  # a container may be kept from the node's metadata
            tpu_env = {}
    return _across_slices("gke", worker, peers, tpu_env)


def _from_kube_endpoints() -> Cluster | None:
    if not variable(KUBE_ENDPOINTS):
        return None
    peers = hosts(variable(KUBE_ENDPOINTS), KUBE_ENDPOINTS)
    why = f"{KUBE_ENDPOINTS} lists {len(peers)}."
    # This variable is given to the one program that drives all the hosts.
    worker = number(variable("TPU_WORKER_ID") or "0", "TPU_WORKER_ID", below=len(peers), why=why)
    return _across_slices("kube-endpoints", worker, peers, {})


def _from_metadata() -> Cluster:
    if variable("TPU_SKIP_MDS_QUERY"):
        raise _off_pod("TPU_SKIP_MDS_QUERY forbids asking the metadata server")
    if not metadata.server():
        raise _off_pod("this is not a Compute Engine VM")
    try:
        said = tidy(metadata.attribute("agent-worker-number"))
    except ClusterError as error:
        raise _off_pod(str(error)) from None
    if not said:
        raise _off_pod("this VM's metadata has no agent-worker-number")
    name = "the metadata's worker-network-endpoints"
    endpoints = items(tidy(metadata.attribute("worker-network-endpoints")), name)
    peers = tuple(_endpoint(item, name) for item in endpoints)
    why = f"worker-network-endpoints lists {len(peers)}."
    worker = number(said, "the metadata's agent-worker-number", below=len(peers), why=why)
    return _across_slices("metadata", worker, peers, metadata.tpu_env())


def _endpoint(item: str, name: str) -> str:
    parts = item.split(":")
    if len(parts) not in (1, 3) or not parts[-1].strip():
        raise ClusterError(f"{name} holds {item!r}", "An item is NAME:ID:ADDRESS or a host name.")
    return address(parts[-1], name)[0]


def _across_slices(
    source: str, worker: int, peers: tuple[str, ...], tpu_env: dict[str, str]
) -> Cluster:
    count, mine, leader = (variable(name) or tpu_env.get(name, "") for name in _MEGASCALE)
    slices = number(count or "1", _MEGASCALE[0], least=1)
    why = f"{_MEGASCALE[0]} is {count or 'not set'}."
    index = number(mine or ("0" if slices == 1 else ""), _MEGASCALE[1], below=slices, why=why)
    if index and not (leader or variable("JAX_COORDINATOR_ADDRESS")):
        raise ClusterError(
            f"{_MEGASCALE[2]} is empty or not set", why, "Set it to the first host of slice 0."
        )
    first = address(leader, _MEGASCALE[2])[0] if leader else peers[0]
    coordinator = _coordinator(first, "JAX_COORDINATOR_ADDRESS")
    size = len(peers)
    return Cluster(source, index * size + worker, slices * size, index, slices, peers, coordinator)


def _coordinator(first: str, override: str) -> str:
    host, port = address(variable(override), override) if variable(override) else (first, "")
    name = "JAX_COORDINATOR_PORT"
    return join(host, port or number(variable(name) or _JAX_PORT, name, least=1, below=65536))


def _off_pod(why: str) -> ClusterError:
    return ClusterError(
        "this machine is not a host of a TPU pod",
        f"ONEPOD_HOSTS, TPU_WORKER_HOSTNAMES, TPU_PROCESS_ADDRESSES and {KUBE_ENDPOINTS} are "
        f"empty or not set, and {why}.",
        "Run this on a pod, as in: onepod exec -- onepod env",
    )
