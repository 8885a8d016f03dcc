import json
import os
import subprocess
from pathlib import Path

import pytest

from onepod.base import CODE
from onepod.cluster import ClusterError, TPUClusterResolver
from onepod.emulator import control
from tests.support.emulator import emulator  # noqa: F401
from tests.support.programs import need

COMPARE = """
import os, socket
from unittest import mock
import tensorflow as tf
from onepod.cluster import TPUClusterResolver

def service(**node):
    api = mock.Mock()
    api.projects().locations().nodes().get = lambda name: mock.Mock(
        execute=lambda: node if name == "projects/p/locations/z/nodes/tpu" else 1 / 0
    )
    return api

def answers(kind, arguments):
    try:
        resolver = kind(**arguments)
        spec = resolver.cluster_spec()
    except (ValueError, RuntimeError, NotImplementedError):
        return "refused"
    assert tf.train.ClusterSpec(spec).as_cluster_def() == spec.as_cluster_def()
    return resolver.master(), resolver.get_master(), resolver.get_job_name(), spec.as_dict()

two = [{"ipAddress": "10.2.3.4", "port": 8470}, {"ipAddress": "10.2.3.5", "port": 8470}]
ready = service(state="READY", health="HEALTHY", networkEndpoints=two)
kube = {"KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS": "grpc://10.120.27.5:8470,grpc://10.120.27.6:8470"}
for variables, arguments, works in [
    ({}, dict(tpu="grpc://10.1.2.3:8470"), True),
    ({}, dict(tpu=[b"grpc://10.1.2.3"], job_name="tpu_worker"), True),
    ({}, dict(tpu="grpc://a:1", coordinator_name="chief", coordinator_address="c:2"), True),
    ({}, dict(tpu="local"), True),
    ({}, dict(tpu="tpu", zone="z", project="p", service=ready), True),
    ({}, dict(tpu="tpu", service=ready), True),
    ({}, dict(tpu="tpu", service=service(state="READY", ipAddress="10.1.2.3", port=8470)), True),
    ({"TPU_NAME": "tpu"}, dict(service=ready), True),
    ({"TPU_CONFIG": '{"tpu_node_name": "tpu"}'}, dict(service=ready), True),
    (kube, {}, True),
    (kube, dict(tpu=""), True),
    ({}, dict(tpu="tpu", service=service(state="CREATING")), False),
    ({}, dict(tpu=[]), False),
    ({}, dict(tpu=["a", "b"]), False),
    ({}, {}, False),
]:
    with mock.patch.dict(os.environ, variables):
        theirs = answers(tf.distribute.cluster_resolver.TPUClusterResolver, arguments)
        ours = answers(TPUClusterResolver, arguments)
    assert ours == theirs and (ours != "refused") == works, (arguments, ours, theirs)

with socket.create_server(("127.0.0.1", 0)) as free:
    resolver = TPUClusterResolver("grpc://127.0.0.1:%d" % free.getsockname()[1])
server = tf.distribute.Server(resolver.cluster_spec(), job_name="worker", task_index=0)
with tf.Graph().as_default(), tf.compat.v1.Session(resolver.master()) as session:
    print(session.run(tf.constant(6) * 7), flush=True)
"""


@pytest.mark.probes_network
def test_tensorflow_gives_the_same_answers_and_serves_the_cluster_spec(served):
    served.update({"project/project-id": "p", "instance/zone": "projects/1/zones/z"})
    python = Path(need("saved_model_cli")).with_name("python")  # TensorFlow's environment
    env = {**os.environ, "PYTHONPATH": CODE}
    done = subprocess.run([python, "-c", COMPARE], env=env, capture_output=True, text=True)
    assert done.stdout == "42\n", done.stderr[-3000:]


def test_a_bns_name_passes_through():
    resolver = TPUClusterResolver("/bns/foo/bar")
    assert (resolver.master(), resolver.cluster_spec()) == ("/bns/foo/bar", {})


def test_untidy_endpoints_are_read(setenv):
    setenv(KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS=" grpc://10.0.0.1:8470 , 10.0.0.2,\n", TPU_NAME="")
    assert TPUClusterResolver().cluster_spec() == {"worker": ["10.0.0.1:8470", "10.0.0.2:8470"]}


def test_with_no_name_it_is_the_pod_that_it_runs_on(setenv):
    setenv(ONEPOD_WORKER=1, ONEPOD_HOSTS="a,b")
    assert TPUClusterResolver().master("worker", 1) == "grpc://b:8470"


def test_a_name_is_looked_up_in_the_tpu_api(emulator, served):  # noqa: F811
    info = emulator.create("pod", "v3-32")
    exports = control.exports(emulator.realm)
    endpoint = exports["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"]
    token = Path(exports["CLOUDSDK_AUTH_ACCESS_TOKEN_FILE"]).read_text()
    with pytest.raises(ClusterError, match="pass project= and zone="):
        TPUClusterResolver("pod", endpoint=endpoint)
    served["project/project-id"] = info.place.project
    served["instance/zone"] = f"projects/1/zones/{info.place.zone}"
    with pytest.raises(ClusterError, match="no credentials"):
        TPUClusterResolver("pod", endpoint=endpoint).master()
    with pytest.raises(ClusterError, match="Check the name"):
        TPUClusterResolver("other", endpoint=endpoint, credentials=token).master()
    served["instance/service-accounts/default/token"] = json.dumps({"access_token": token})
    spec = TPUClusterResolver("pod", endpoint=endpoint).cluster_spec()
    assert spec == {"worker": [f"{host.address}:8470" for host in info.hosts]}
