"""Creating, finding and deleting pods, against the emulator's API."""

import socket

import pytest
from google.oauth2.credentials import Credentials

from onepod.model.errors import AccessError, CloudError, QuotaError, UsageError
from onepod.model.pods import Place
from onepod.providers.google.cloud import Connection
from onepod.providers.tpu_api import TpuApi, planning
from tests.support.programs import eventually

ZONE = "us-central2-b"


def states(cloud):
    return [resource.state for resource in cloud.resources()]


def test_workers_are_numbered_across_slices(cloud):
    info = cloud.create(type="v4-16", slices=11, spot=True)
    assert (info.type, info.owner, info.spot) == ("v4-16", "tester", True)
    assert [(host.worker, host.slice) for host in info.hosts] == [(n, n // 2) for n in range(22)]
    last = cloud.provider.describe(info.place._replace(name="pod-10"))
    assert [host.address for host in last.hosts] == [host.address for host in info.hosts[-2:]]


def test_one_slice_of_a_pod_is_not_deleted_alone(cloud):
    info = cloud.create(slices=2)
    with pytest.raises(UsageError, match="would also delete pod-1"):
        cloud.provider.delete(info.place._replace(name="pod-0"))
    assert cloud.provider.describe(info.place) == info


def test_a_pod_waits_for_stock_and_keeps_its_identity(cloud):
    cloud.configure(stock={ZONE: 0})
    place = cloud.submit()
    eventually(lambda: cloud.provider.describe(place).cause == "capacity")
    waiting = cloud.provider.describe(place)
    assert (waiting.state, waiting.owner, waiting.hosts) == ("queued", "tester", ())
    cloud.configure(stock={})
    assert cloud.wait(place).uid == waiting.uid


def test_a_request_that_nobody_withdraws_expires(cloud, monkeypatch):
    monkeypatch.setattr(planning, "EXPIRY_SLACK", -1)
    cloud.configure(stock={ZONE: 0})
    assert cloud.wait(cloud.submit(timeout=1), "failed").cause == "expired"


def test_a_waiting_request_holds_quota(cloud):
    cloud.configure(quota={ZONE: 4}, stock={ZONE: 0})
    cloud.submit("first")
    with pytest.raises(QuotaError, match="too little quota to create second"):
        cloud.submit("second")


def test_submitting_again_changes_nothing(cloud):
    info = cloud.create()
    assert cloud.create() == info


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"owner": "other"}, "made by tester"), ({"type": "v4-32"}, "as a v4-8")],
)
def test_a_name_in_use_for_something_else_is_refused(cloud, fields, words):
    cloud.submit()
    with pytest.raises(UsageError, match=words):
        cloud.submit(**fields)


@pytest.mark.parametrize("errors", [["429", "503"], ["500", "lost"]])
def test_passing_faults_are_outlasted(cloud, errors):
    cloud.configure(api_errors=errors)
    info = cloud.create()
    assert states(cloud) == ["ACTIVE", "READY"]
    cloud.configure(api_errors=errors)
    cloud.provider.delete(info.place)
    assert states(cloud) == []


@pytest.mark.parametrize(
    ("settings", "state"),
    [
        ({"stock": {ZONE: 0}}, "WAITING_FOR_RESOURCES"),
        ({"provision_seconds": 0.5}, "PROVISIONING"),
        ({}, "ACTIVE"),
    ],
)
def test_delete_works_in_any_state_and_twice(cloud, settings, state):
    cloud.configure(**settings)
    place = cloud.submit()
    eventually(lambda: state in states(cloud) or "ACTIVE" in states(cloud))
    cloud.provider.delete(place)
    assert cloud.resources() == []
    assert cloud.provider.describe(place) is None
    cloud.provider.delete(place)


def test_discover_pages_through_every_zone(cloud):
    zones = {"a": ZONE, "b": ZONE, "c": "us-east5-a", "d": "europe-west4-a", "e": "us-east5-b"}
    made = [cloud.create(name, zones=(zone,)) for name, zone in zones.items()]
    cloud.configure(page_size=2)
    assert sorted(cloud.provider.discover("")) == sorted(made)
    assert cloud.provider.discover("another-project") == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_enabled": False}, "gcloud services enable tpu.googleapis.com"),
        ({"denied": ["tpu.nodes.create"]}, "roles/tpu.admin"),
    ],
)
def test_a_project_that_is_not_set_up_says_what_to_do(cloud, settings, words):
    cloud.configure(**settings)
    with pytest.raises(AccessError, match=words):
        cloud.submit()


def test_stale_credentials_say_how_to_log_in(cloud, monkeypatch):
    provider = TpuApi(cloud.realm)
    stale = provider._cloud.connect()._replace(credentials=Credentials("stale"))
    monkeypatch.setattr(provider._cloud, "connect", lambda: stale)
    with pytest.raises(AccessError, match="have expired"):
        provider.discover("")


def test_a_cloud_that_never_answers_is_given_up_on(cloud, monkeypatch):
    monkeypatch.setenv("ONEPOD_API_PATIENCE", "0")
    provider = TpuApi(cloud.realm)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        silent = Connection(Credentials("t"), f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(provider._cloud, "connect", lambda: silent)
        with pytest.raises(CloudError, match="could not reach Google Cloud"):
            provider.describe(Place("tpu-api", "p", ZONE, "pod"))
