import pytest

from onepod.emulator import control
from onepod.emulator.faults import FAULTS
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
def test_a_pod_comes_back_with_its_disks_and_host_keys(either, tmp_path, words, state):
    either.configure(key_delay=0)
    info, key = either.create(type=either.slice), Key(tmp_path / "key")
    login = either.provider.access(info, key.public, "").logins[1]
    key.output(login, "echo kept > file")
    control.inject(either.realm, *words)
    assert either.provider.describe(info.place).state == state
    assert not key.opens(login)
    control.inject(either.realm, "clear")
    assert either.wait(info.place)._replace(running_since=info.running_since) == info
    assert key.output(login, "cat file") == "kept"


def test_an_outage_lasts_until_its_time_or_until_it_is_cleared(either, monkeypatch):
    control.inject(either.realm, "api-outage", "0.2")
    assert either.provider.discover("") == []
    monkeypatch.setenv("ONEPOD_API_PATIENCE", "0")
    control.inject(either.realm, "api-outage", "1h")
    with pytest.raises(OutageError, match="currently unavailable"):
        either.provider.discover("")
    control.inject(either.realm, "clear")
    assert either.provider.discover("") == []


def test_the_provider_gets_through_failing_calls(either):
    control.inject(either.realm, "api-errors", "30%")
    either.provider.delete(either.create(type=either.slice).place)
    control.inject(either.realm, "clear")
    assert either.resources() == []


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


def test_every_fault_of_a_pod_finds_one_of_compute_engine_by_its_name(gce):
    gce.create(type="tpu7x-32")
    for kind, fault in FAULTS.items():
        if kind in ("oom-kill", "segfault", "halt-core"):
            with pytest.raises(UsageError, match="no job is running on worker 3"):
                control.inject(gce.realm, kind, "pod", 3)
        elif fault.usage.startswith("POD") and kind not in ("preempt", "maintenance", "stop"):
            control.inject(gce.realm, kind, "pod", *[3] * ("WORKER" in fault.usage))
    assert len(list((gce.host_home("pod", 3).parent / "dev/vfio").iterdir())) == 7
    control.inject(gce.realm, "clear")
