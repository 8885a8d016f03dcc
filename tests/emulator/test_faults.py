import pytest

from onepod.emulator import control
from onepod.spec.errors import QuotaError, UsageError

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
