"""A race between zones, of which some are closed, lack the type, or do not answer."""

import pytest

from onepod.emulator import control
from onepod.lifecycle import capacity
from onepod.lifecycle.create import obtain
from onepod.lifecycle.delete import take_down
from onepod.lifecycle.find import survey
from onepod.model.errors import CloudError, ZoneError
from onepod.model.pods import PodSpec
from onepod.model.progress import Progress
from onepod.store.pods import PodRecord, load_pod, save_pod
from tests.support.emulator import emulator  # noqa: F401

A, B, C = "us-central2-b", "us-east5-a", "europe-west4-a"
SPEC = PodSpec("pod", "v4-8", zones=(A, B, C))


@pytest.fixture
def cloud(emulator, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ONEPOD_OWNER", "tester")
    monkeypatch.setenv("ONEPOD_API_PATIENCE", "0")
    return emulator


class Script(Progress):
    """Takes each step when the progress line first has its words."""

    def __init__(self, *steps):
        self.steps = list(steps)

    def waiting(self, text):
        if self.steps and self.steps[0][0] in text:
            self.steps.pop(0)[1]()


def zones(cloud):
    return {resource.zone for resource in cloud.resources()}


def test_a_closed_zone_and_one_without_the_type_drop_out_alone(cloud):
    control.inject(cloud.realm, "deny-zone", A)
    control.inject(cloud.realm, "no-type", B)
    info, _ = obtain(cloud.realm, SPEC, Progress())
    assert zones(cloud) == {info.place.zone} == {C}
    assert obtain(cloud.realm, SPEC, Progress()) == (info, False)
    assert survey(cloud.realm) == [info]
    take_down(cloud.realm, "pod", Progress())
    assert (zones(cloud), load_pod(cloud.realm, "pod")) == (set(), None)


def test_when_every_zone_drops_out_each_gives_its_reason(cloud):
    for fault, zone in (("deny-zone", A), ("no-type", B), ("quota", C)):
        control.inject(cloud.realm, fault, zone)
    with pytest.raises(CloudError, match="no zone could supply") as caught:
        obtain(cloud.realm, SPEC, Progress())
    reasons = dict(hint.split(": ", 1) for hint in caught.value.hints[:3])
    assert f"Permission denied on 'locations/{A}'" in reasons[A]
    assert "v4-8 was not found in zone" in reasons[B]
    assert "too little quota" in reasons[C]
    assert load_pod(cloud.realm, "pod") is None


def test_a_pod_in_a_zone_that_has_closed_is_not_taken_for_gone(cloud):
    info, _ = obtain(cloud.realm, SPEC._replace(zones=(A,)), Progress())
    control.inject(cloud.realm, "deny-zone", A)
    with pytest.raises(ZoneError):
        obtain(cloud.realm, SPEC, Progress())
    with pytest.raises(ZoneError):
        take_down(cloud.realm, "pod", Progress())
    assert survey(cloud.realm) == []
    assert load_pod(cloud.realm, "pod").places == (info.place,)
    assert zones(cloud) == {A}


def test_down_deletes_what_it_can_reach_and_remembers_the_rest(cloud):
    places = tuple(cloud.create(zones=(zone,)).place for zone in (A, B))
    save_pod(cloud.realm, PodRecord(SPEC, places, 0))
    control.inject(cloud.realm, "deny-zone", A)
    with pytest.raises(ZoneError):
        take_down(cloud.realm, "pod", Progress())
    assert zones(cloud) == {A}
    control.inject(cloud.realm, "clear")
    take_down(cloud.realm, "pod", Progress())
    assert zones(cloud) == set()


@pytest.mark.parametrize("moment", ["asking", "queued"])
def test_an_outage_costs_no_place_in_the_queue(cloud, moment):
    control.inject(cloud.realm, "stockout", A)
    script = Script(
        (moment, lambda: control.inject(cloud.realm, "api-outage", "1h")),
        ("no answer", lambda: None),
        ("no answer", lambda: control.inject(cloud.realm, "clear")),
    )
    info, _ = obtain(cloud.realm, SPEC._replace(zones=(A,)), script)
    assert (info.state, script.steps) == ("ready", [])
    assert len(control.create_requests(cloud.realm)) == 1


@pytest.mark.parametrize(
    ("raised", "seen", "left"),
    [(KeyboardInterrupt, KeyboardInterrupt, set()), (KeyError, CloudError, {A})],
)
def test_withdrawal_reaches_every_zone_whatever_is_raised(cloud, raised, seen, left):
    cloud.configure(stock=dict.fromkeys(SPEC.zones, 0))
    places = [cloud.submit(zones=(zone,)) for zone in SPEC.zones]

    def once(place):
        del cloud.provider.delete
        raise raised

    cloud.provider.delete = once
    with pytest.raises(seen):
        capacity.withdraw(cloud.provider, "tester", places, Progress())
    assert zones(cloud) == left


def test_requests_that_are_still_queued_are_withdrawn_before_one_that_was_granted(cloud):
    cloud.configure(stock={B: 0, C: 0})
    script = Script(
        ("creating", lambda: cloud.configure(provision_seconds=0, stock={B: 0})),
        (f"request in {B}", lambda: None),
        (f"request in {A}", lambda: None),
    )
    cloud.configure(provision_seconds=6)
    info, _ = obtain(cloud.realm, SPEC, script)
    assert (info.place.zone, script.steps, zones(cloud)) == (C, [], {C})


def test_a_zone_that_cannot_be_asked_is_reported_as_maybe_billing(cloud):
    places = [cloud.create(zones=(zone,)).place for zone in (A, B)]
    control.inject(cloud.realm, "deny-zone", A)
    with pytest.raises(CloudError, match=f"may be billing\n  {A}: "):
        capacity.withdraw(cloud.provider, "tester", places, Progress())
    assert zones(cloud) == {A}
