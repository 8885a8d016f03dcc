"""A TPUClusterResolver that answers as TensorFlow's does, without TensorFlow."""

from __future__ import annotations

from onepod.cluster import metadata
from onepod.cluster.model import ClusterError
from onepod.cluster.sources import KUBE_ENDPOINTS, resolve
from onepod.cluster.values import address, items, join, tidy, variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Sequence

    _Jobs = Dict[str, List[str]]
else:
    _Jobs = dict

_PORT = "8470"


class ClusterSpec(_Jobs):
    """Addresses by job. As a dict it is what `tf.train.ClusterSpec` and `Server` take."""

    @property
    def jobs(self) -> list[str]:
        return list(self)

    def as_dict(self) -> dict[str, list[str]]:
        return {job: list(tasks) for job, tasks in self.items()}

    def job_tasks(self, job_name: str) -> list[str]:
        if job_name not in self:
            raise ClusterError(f"the cluster has no job {job_name!r}")
        return list(self[job_name])

    def num_tasks(self, job_name: str) -> int:
        return len(self.job_tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(range(self.num_tasks(job_name)))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in self.task_indices(job_name):
            raise ClusterError(f"the job {job_name!r} has no task {task_index}")
        return self[job_name][task_index]

    def as_cluster_def(self) -> Any:
        """TensorFlow's protocol buffer, so this alone needs TensorFlow."""
        return __import__("tensorflow").train.ClusterSpec(self.as_dict()).as_cluster_def()


class TPUClusterResolver:
    """`tpu` is a node's name, grpc:// addresses, a /bns/ name or "local".

    With none it is taken from the environment, and failing that it is the pod that this runs on.
    `credentials` are google-auth's, or an access token. `service` is a googleapiclient object to
    ask instead, and `endpoint` is another address for the TPU API.
    """

    def __init__(
        self,
        tpu: str | bytes | Sequence[str] | None = None,
        zone: str | None = None,
        project: str | None = None,
        job_name: str = "worker",
        coordinator_name: str | None = None,
        coordinator_address: str | None = None,
        credentials: Any = "default",
        service: Any = None,
        *,
        endpoint: str = "",
    ) -> None:
        if bool(coordinator_name) != bool(coordinator_address):
            raise ClusterError(
                "coordinator_name and coordinator_address go together",
                "This resolver starts no server. Start one, and give its address.",
            )
        self.task_type = job_name
        self.task_id = 0
        self._coordinator = {coordinator_name: coordinator_address}
        self._api = (credentials, endpoint)
        self._service = service
        self._node = ""
        self._workers: list[str] = []
        name, origin = _one(tpu), "tpu"
        if not name and variable(KUBE_ENDPOINTS):
            name, origin = variable(KUBE_ENDPOINTS), KUBE_ENDPOINTS
        name = name or variable("TPU_NAME")
        if not name and variable("TPU_CONFIG"):
            name, zone, project = _from_config(zone, project)
        self._tpu = name
        if not name:
            self._workers = [join(host, _PORT) for host in _own_hosts()]
        elif name == "local" or name.startswith("/bns/"):
            return
        elif origin == KUBE_ENDPOINTS or ":" in name:
            found = (address(item, origin) for item in items(name, origin))
            self._workers = [join(host, port or _PORT) for host, port in found]
        else:
            self._node = name if name.startswith("projects/") else _full_name(name, zone, project)

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """What a session connects to. As in TensorFlow, `rpc_layer` changes nothing."""
        if not (self._node or self._workers):
            return "" if self._tpu == "local" else self._tpu
        if task_type is None or task_id is None:
            task_type, task_id = self.task_type, self.task_id
        return f"grpc://{self.cluster_spec().task_address(task_type, task_id or 0)}"

    def get_master(self) -> str:
        return self.master()

    def get_job_name(self) -> str:
        return self.task_type

    def get_coordination_service_leader(self) -> str:
        return f"/job:{self.task_type}/task:0"

    def cluster_spec(self) -> ClusterSpec:
        """For a node's name, each call asks the TPU API again."""
        workers = self._ask() if self._node else list(self._workers)
        if not workers:
            return ClusterSpec()
        extra = {job: [task] for job, task in self._coordinator.items() if job and task}
        return ClusterSpec({self.task_type: workers, **extra})

    def _ask(self) -> list[str]:
        if self._service:
            node = self._service.projects().locations().nodes().get(name=self._node).execute()
        else:
            from onepod.cluster.nodes import get_node

            node = get_node(self._node, *self._api)
        if node.get("state") != "READY":
            raise ClusterError(f"the TPU {self._tpu} is not ready: it is {node.get('state')}")
        endpoints = node.get("networkEndpoints") or [node]  # the oldest nodes have just one
        if not all(endpoint.get("ipAddress") for endpoint in endpoints):
            raise ClusterError(f"the TPU {self._tpu} has no address yet", "Try again shortly.")
        return [join(e["ipAddress"], e.get("port") or _PORT) for e in endpoints]


def _one(tpu: str | bytes | Sequence[str] | None) -> str:
    if tpu is None or isinstance(tpu, (str, bytes)):
        return tidy(tpu.decode() if isinstance(tpu, bytes) else tpu or "")
    if not tpu:
        raise ClusterError("the list of TPUs is empty", "Give one name.")
    if len(tpu) > 1:
        raise NotImplementedError("a resolver takes one TPU")
    return _one(tpu[0])


def _own_hosts() -> tuple[str, ...]:
    try:
        return resolve().slice_hosts
    except ClusterError as error:
        raise ClusterError(
            f"no TPU is named, and {error.args[0]}", "Pass tpu=, or set TPU_NAME."
        ) from error


def _from_config(zone: str | None, project: str | None) -> tuple[str, str | None, str | None]:
    import json

    try:
        config = json.loads(variable("TPU_CONFIG"))
        name = _one(config["tpu_node_name"])
        return name, zone or config.get("zone"), project or config.get("project")
    except (ValueError, KeyError, TypeError):
        raise ClusterError("TPU_CONFIG is not a JSON object with a tpu_node_name") from None


def _full_name(name: str, zone: str | None, project: str | None) -> str:
    project = _one(project) or metadata.get("project/project-id")
    zone = _one(zone) or metadata.get("instance/zone").rpartition("/")[2]
    if not (project and zone):
        raise ClusterError(
            f"the project and zone of the TPU {name} are not known",
            "Off Compute Engine, pass project= and zone=.",
        )
    return f"projects/{project}/locations/{zone}/nodes/{name}"
