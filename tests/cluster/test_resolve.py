import json
import os
import subprocess
import sys
from unittest import mock

import pytest

import onepod
from onepod.base import CODE
from onepod.cluster import ClusterError, legacy_env, resolve
from tests.support.cli import ONEPOD
from tests.support.programs import need

OLD = "a:0:127.0.0.2,b:1:127.0.0.3,c:2:127.0.0.4"
NEW = "127.0.0.2,127.0.0.3,127.0.0.4"
SLICES = "MEGASCALE_NUM_SLICES: '4'\nMEGASCALE_SLICE_ID: '2'\n"
SLICES += "MEGASCALE_COORDINATOR_ADDRESS: '127.0.0.9:8080'\n"
GKE = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": NEW}


def test_sources_are_asked_in_order(attributes, setenv):
    attributes(agent_worker_number=2, worker_network_endpoints=OLD)
    assert resolve() == ("metadata", 2, 3, 0, 1, tuple(NEW.split(",")), "127.0.0.2:8482")
    setenv(KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS="grpc://k0:8470, grpc://k1:8470,")
    assert resolve() == ("kube-endpoints", 0, 2, 0, 1, ("k0", "k1"), "k0:8482")
    setenv(TPU_WORKER_ID=" 1\r", TPU_WORKER_HOSTNAMES=" g0 , g1,", TPU_PROCESS_ADDRESSES="")
    assert resolve() == ("gke", 1, 2, 0, 1, ("g0", "g1"), "g0:8482")
    setenv(ONEPOD_WORKER=3, ONEPOD_HOSTS="a,b,c,d", ONEPOD_NUM_SLICES=2, ONEPOD_COORDINATOR="a:1")
    me = onepod.cluster.resolve()
    assert me == ("onepod", 3, 4, 1, 2, ("a", "b", "c", "d"), "a:1")
    assert (me.worker_in_slice, me.slice_hosts) == (1, ("c", "d"))


@pytest.mark.parametrize("tpu_env", ["", SLICES])
@pytest.mark.parametrize(
    ("endpoints", "variables"),
    [
        (OLD, {}),
        (NEW, {"JAX_COORDINATOR_PORT": "9999"}),
        (OLD, GKE),
        (OLD, {**GKE, "TPU_PROCESS_ADDRESSES": "127.0.0.7:8471,127.0.0.7:8472"}),
        (
            OLD,
            {
                **GKE,
                "MEGASCALE_NUM_SLICES": "2",
                "MEGASCALE_SLICE_ID": "1",
                "MEGASCALE_COORDINATOR_ADDRESS": "127.0.0.8",
            },
        ),
    ],
)
def test_it_agrees_with_jax(attributes, setenv, endpoints, variables, tpu_env):
    with mock.patch.dict(os.environ):  # finding no chips, JAX sets TPU_SKIP_MDS_QUERY
        from jax._src.clusters.cloud_tpu_cluster import GceTpuCluster, GkeTpuCluster

    attributes(agent_worker_number=2, worker_network_endpoints=endpoints, tpu_env=tpu_env)
    setenv(**variables)
    jax = GkeTpuCluster if "TPU_WORKER_ID" in variables else GceTpuCluster
    me = resolve()
    assert me.worker == jax.get_process_id()
    assert me.num_workers == jax.get_process_count()
    assert me.coordinator == jax.get_coordinator_address(5, variables.get("JAX_COORDINATOR_PORT"))


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({**GKE, "TPU_WORKER_ID": ""}, "TPU_WORKER_ID is empty or not set"),
        ({**GKE, "TPU_WORKER_ID": "3"}, "TPU_WORKER_ID is 3, but must be below 3"),
        ({**GKE, "TPU_WORKER_ID": "-1"}, "TPU_WORKER_ID is '-1'"),
        ({**GKE, "TPU_WORKER_HOSTNAMES": "a,,b"}, "item 2 of TPU_WORKER_HOSTNAMES is empty"),
        ({**GKE, "TPU_WORKER_HOSTNAMES": "a b"}, "'a b', which is not an address"),
        ({**GKE, "TPU_WORKER_HOSTNAMES": "a,$(id)"}, "which is not an address"),
        ({**GKE, "MEGASCALE_NUM_SLICES": "2"}, "MEGASCALE_SLICE_ID is empty"),
        ({"ONEPOD_WORKER": "0"}, "ONEPOD_HOSTS lists no host"),
        ({"ONEPOD_WORKER": "0", "ONEPOD_HOSTS": "a", "ONEPOD_NUM_WORKERS": "2"}, "lists 1"),
        ({"TPU_WORKER_HOSTNAMES": " "}, "not a host of a TPU pod"),
    ],
)
def test_what_cannot_be_read_is_named(setenv, variables, words):
    setenv(**variables)
    with pytest.raises(ClusterError, match=words):
        resolve()


@pytest.mark.parametrize(
    ("type", "bounds"),
    [
        ("v2-8", "1,1,1"),
        ("v2-32", "2,2,1"),
        ("v3-128", "4,4,1"),
        ("v2-256", "4,8,1"),
        ("v3-512", "8,8,1"),
        ("v3-1024", "8,16,1"),
        ("v3-2048", "16,16,1"),
        ("v4-32", "1,1,4"),
    ],
)
def test_the_early_variables_fit_every_size(attributes, type, bounds):
    count = int(type.partition("-")[2]) // 8
    attributes(
        accelerator_type=type,
        agent_worker_number=count - 1,
        worker_network_endpoints=",".join(f"w-{n}:{n}:10.0.1.{n}" for n in range(count)),
        tpu_env="TOPOLOGY: '2x2x4'",
    )
    assert legacy_env() == {
        "CLOUD_TPU_TASK_ID": str(count - 1),
        "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1",
        "TPU_HOST_BOUNDS": bounds,
        "TPU_MESH_CONTROLLER_ADDRESS": "10.0.1.0:8476",
        "TPU_MESH_CONTROLLER_PORT": "8476",
    }


@pytest.mark.parametrize("tpu_env", ["", SLICES])
def test_a_shell_can_eval_the_exports_and_ask_again(attributes, tpu_env):
    attributes(accelerator_type="v3-32", agent_worker_number=3, tpu_env=tpu_env)
    attributes(worker_network_endpoints="a,b,c,d")
    line = 'eval "$("$0" env)"; eval "$("$0" env --legacy)"; echo $CLOUD_TPU_TASK_ID; $0 env --json'
    task, _, document = subprocess.check_output(["sh", "-ec", line, ONEPOD]).partition(b"\n")
    assert (task, json.loads(document)["worker"]) == (b"3", resolve().worker)


def test_off_a_pod_env_prints_nothing_to_eval():
    done = subprocess.run([ONEPOD, "env"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: this machine is not a host of a TPU pod")


@pytest.mark.parametrize("python", [sys.executable, "python3.8"])
def test_it_needs_only_the_lightest_of_the_standard_library(python):
    script = "import sys, onepod; onepod.cluster.resolve(); print(*sys.modules)"
    env = {**os.environ, "PYTHONPATH": CODE, "ONEPOD_WORKER": "0", "ONEPOD_HOSTS": "a"}
    loaded = subprocess.check_output([need(python), "-S", "-c", script], env=env, text=True)
    assert not {"typing", "re", "json", "socket", "urllib", "onepod.model"} & set(loaded.split())
