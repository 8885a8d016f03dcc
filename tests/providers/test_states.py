"""Reading the API's messages, with those that the emulator never sends."""

import pytest
from google.cloud import tpu_v2

from onepod.providers.tpu_api import states
from onepod.providers.tpu_api.failures import Action, Failure, explain, is_passing
from onepod.spec.errors import AccessError, CapacityError, QuotaError
from onepod.spec.pods import Place

PLACE = Place("tpu-api", "p", "us-central2-b", "pod")


def node(state="READY", addresses=("10.0.0.2",), **fields):
    endpoints = [{"ip_address": address} for address in addresses]
    return tpu_v2.Node(state=state, network_endpoints=endpoints, **fields)


def pod(*nodes, **state):
    queued = tpu_v2.QueuedResource(state=state) if state else None
    return states.summarize(PLACE, states.Parts(queued, ["n"] * len(nodes), nodes))


def test_every_state_of_the_api_has_a_row():
    assert set(states._NODE_STATES) == set(tpu_v2.Node.State.__members__)
    assert set(states._QUEUE_STATES) == set(tpu_v2.QueuedResourceState.State.__members__)


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        (8, "Quota limit 'TPUV4PerProjectPerZoneForTPUAPI' has been exceeded.", "quota"),
        (8, 'There is no more capacity in the zone "us-central2-b"', "capacity"),
        (4, "The deadline passed", "expired"),
        (13, "An internal error has occurred", ""),
    ],
)
def test_a_failed_request_says_why(code, message, cause):
    info = pod(state="FAILED", failed_data={"error": {"code": code, "message": message}})
    assert (info.state, info.cause) == ("failed", cause)
    assert message in info.detail


def test_only_a_suspension_by_the_service_is_a_preemption():
    assert pod(state="SUSPENDED", state_initiator="SERVICE").state == "preempted"
    assert pod(state="SUSPENDED", state_initiator="USER").state == "failed"


def test_the_worst_slice_decides():
    assert pod(node(), node("PREEMPTED"), state="ACTIVE").state == "preempted"
    info = pod(node(), node("REPAIRING"), state="ACTIVE")
    assert (info.state, info.cause) == ("creating", "maintenance")


def test_a_host_on_two_networks_counts_once():
    addresses = ("10.0.0.2", "10.1.0.2", "10.0.0.3", "10.1.0.3")
    info = pod(node(addresses=addresses, network_configs=[{}, {}]))
    assert [host.address for host in info.hosts] == ["10.0.0.2", "10.0.0.3"]


def test_a_symptom_names_the_worker_of_the_pod():
    sick = node(symptoms=[{"symptom_type": "OUT_OF_MEMORY", "worker_id": "0", "details": "killed"}])
    assert pod(node(), sick, state="ACTIVE").symptoms == ("OUT_OF_MEMORY on worker 1: killed",)


def test_a_node_made_from_a_topology_has_a_type():
    assert pod(node(accelerator_config={"type_": "V4", "topology": "2x2x4"})).type == "v4-32"


@pytest.mark.parametrize(
    ("status", "message", "kind", "words"),
    [
        ("RESOURCE_EXHAUSTED", "There is no more capacity", CapacityError, "--zone"),
        ("RESOURCE_EXHAUSTED", "Quota limit 'X' has been exceeded", QuotaError, "Suspended"),
        ("UNAUTHENTICATED", "Invalid credentials", AccessError, "application-default login"),
        ("PERMISSION_DENIED", "requires a quota project", AccessError, "set-quota-project p"),
        ("PERMISSION_DENIED", "iam.serviceAccounts.actAs", AccessError, "serviceAccountUser"),
    ],
)
def test_a_lasting_refusal_is_explained_and_not_retried(status, message, kind, words):
    error = explain(Failure(status, message), Action("create pod", "p"))
    assert isinstance(error, kind)
    assert words in str(error)
    assert not is_passing(Failure(status, message))
