import pytest

from onepod.emulator import control
from onepod.model.errors import OutageError, QuotaError, UsageError
from tests.support.emulator import Key

ZONE = "us-central2-b"


def test_a_preempted_pod_leaves_a_suspended_request(cloud):
    info = cloud.create()
    control.inject(cloud.realm, "preempt", "pod", "0")
    assert cloud.provider.describe(info.place).state == "preempted"


def test_zone_faults_hold_until_they_are_cleared(cloud):
    control.inject(cloud.realm, "quota", ZONE)
    with pytest.raises(QuotaError):
        cloud.submit(zones=(ZONE,))
    control.inject(cloud.realm, "clear")
    control.inject(cloud.realm, "stockout", ZONE.upper())
    place = cloud.submit(zones=(ZONE,))
    cloud.wait(place, "queued")
    control.inject(cloud.realm, "clear")
    assert cloud.wait(place).hosts


@pytest.mark.parametrize(
    ("words", "state"), [(("stop", "pod"), "stopped"), (("maintenance", "pod", 0), "repairing")]
)
def test_a_pod_comes_back_with_its_disks_and_host_keys(cloud, tmp_path, words, state):
    cloud.configure(key_delay=0)
    info, key = cloud.create(type="v4-16"), Key(tmp_path / "key")
    login = cloud.provider.access(info, key.public, "").logins[1]
    key.output(login, "echo kept > file")
    control.inject(cloud.realm, *words)
    assert cloud.provider.describe(info.place).state == state
    assert not key.opens(login)
    control.inject(cloud.realm, "clear")
    assert cloud.wait(info.place) == info
    assert key.output(login, "cat file") == "kept"


def test_an_outage_lasts_until_its_time_or_until_it_is_cleared(cloud, monkeypatch):
    control.inject(cloud.realm, "api-outage", "0.2")
    assert cloud.provider.discover("") == []
    monkeypatch.setenv("ONEPOD_API_PATIENCE", "0")
    control.inject(cloud.realm, "api-outage", "1h")
    with pytest.raises(OutageError, match="currently unavailable"):
        cloud.provider.discover("")
    control.inject(cloud.realm, "clear")
    assert cloud.provider.discover("") == []


def test_the_provider_gets_through_failing_calls(cloud):
    control.inject(cloud.realm, "api-errors", "30%")
    cloud.provider.delete(cloud.create().place)
    control.inject(cloud.realm, "clear")
    assert cloud.resources() == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("premept", "pod"), "Did you mean preempt"),
        (("preempt", "pot"), "Did you mean pod"),
        (("kill-host", "pod"), "kill-host POD WORKER"),
        (("kill-host", "pod", "one"), "kill-host POD WORKER"),
        (("kill-host", "pod", "1"), "workers 0 to 0"),
        (("api-errors", "30"), "from 0 to 1"),
    ],
)
def test_a_mistaken_fault_is_explained(cloud, words, message):
    cloud.create()
    with pytest.raises(UsageError, match=message):
        control.inject(cloud.realm, *words)
