"""A race between zones, of which some are closed, lack the type, or do not answer."""

import json

import pytest

from onepod.emulator import control
from onepod.lifecycle import capacity
from onepod.lifecycle.create import obtain
from onepod.lifecycle.delete import take_down
from onepod.lifecycle.find import survey
from onepod.model.errors import CapacityError, CloudError, OutageError, QuotaError, ZoneError
from onepod.model.pods import PodSpec
from onepod.model.progress import Progress
from onepod.providers.router import Router
from onepod.store.pods import PodRecord, load_pod, save_pod
from tests.support.emulator import _shared_emulator, owned  # noqa: F401

A, B, C = "us-central2-b", "us-east5-a", "europe-west4-a"
SPEC = PodSpec("pod", "v4-8", zones=(A, B, C))


@pytest.fixture
def cloud(owned, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ONEPOD_API_PATIENCE", "0")
    return owned


class Script(Progress):
    """Takes each step when the progress line first has its words."""

    def __init__(self, *steps):
        self.steps, self.notes = list(steps), []

    def note(self, text):
        self.notes.append(text)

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


@pytest.mark.parametrize("type", ["v4-8", "tpu7x-16"])
def test_a_refusal_in_words_never_seen_costs_only_its_zone(cloud, type):
    cloud.configure(refusals={B: "Not today."}, stock={A: 0})
    script = Script((f"queued in {A}", lambda: cloud.configure(stock={})))
    info, _ = obtain(cloud.realm, SPEC._replace(type=type, zones=(A, B)), script)
    assert (info.place.zone, script.steps) == (A, [])
    assert zones(cloud) <= {A, "us-central2", "global"}


# Assumes: A request whose hosts cannot be made passes through SUSPENDING, and has its cause only
# once FAILED. Source: reports.
def test_a_request_that_fails_by_way_of_suspending_keeps_its_cause_in_every_zone(cloud):
    cloud.configure(addresses=1, delete_seconds=0.5)
    spec = SPEC._replace(type="v4-16", zones=(A, B))
    with pytest.raises(QuotaError, match="Add --internal-ips") as caught:
        obtain(cloud.realm, spec, Progress())
    assert str(caught.value).count("You have reached IN_USE_ADDRESSES limit") == 2
    assert zones(cloud) == set()
    assert obtain(cloud.realm, spec._replace(internal_ips=True), Progress())[0].state == "ready"


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [("stockout", CapacityError, "Waiting for resources"), ("quota", QuotaError, "TPUS_PER")],
)
def test_a_group_waits_out_the_timeout_and_then_says_what_for(cloud, fault, error, words):
    control.inject(cloud.realm, fault, A)
    spec, script = PodSpec("pod", "tpu7x-16", zones=(A,), spot=True, timeout=1), Script()
    with pytest.raises(error, match=f"(?s){words}.*The request waited.*needs an allowlist"):
        obtain(cloud.realm, spec, script)
    assert sum("waits for quota" in note for note in script.notes) == (fault == "quota")
    assert cloud.resources() == []


# Assumes: `ct6e-standard-8t` needs `threadsPerCore: 1`. Source: Google's page on creating a TPU VM
# instance.
def test_a_flex_start_vm_that_lapses_is_asked_for_again_and_a_deleted_one_is_not(cloud):
    def stock_up():
        cloud.configure(stock={}, deadline_speed=1)

    cloud.configure(stock={A: 0}, deadline_speed=2000)
    spec = PodSpec("pod", "v6e-8", zones=(A,), provider="gce", flex=True)
    script = Script(("queued", lambda: None), ("asking", stock_up))
    before = len(control.create_requests(cloud.realm))
    info, _ = obtain(cloud.realm, spec, script)
    assert (info.state, script.steps) == ("ready", [])
    assert len(control.create_requests(cloud.realm)) == before + 2

    cloud.configure(stock={A: 0})
    place = info.place._replace(name="other")
    script = Script(("queued", lambda: Router(cloud.realm).delete(place)))
    with pytest.raises(CloudError, match="someone else deleted"):
        obtain(cloud.realm, spec._replace(name="other"), script)


# Assumes: With Autocheckpoint, maintenance waits up to 5 minutes for the program. A project that
# may not have it is refused, and not left waiting. Source: Google's page on Autocheckpoint; none
# for the refusal.
@pytest.mark.parametrize(
    ("type", "field"),
    [
        ("v4-8", '"autocheckpointEnabled": true'),
        ("tpu7x-8", '"preemptionNoticeDuration": {"seconds": "120"}'),
        ("tpu7x-16", '"preemptionNoticeDuration": {"seconds": "120"}'),
    ],
)
def test_notice_is_asked_for_and_its_refusal_costs_only_the_notice(cloud, type, field):
    for name, previews in (("with", True), ("without", False)):
        cloud.configure(previews=previews)
        before, script = len(control.create_requests(cloud.realm)), Script()
        assert obtain(cloud.realm, PodSpec(name, type, spot=True), script)[0].state == "ready"
        sent = [json.dumps(call) for call in control.create_requests(cloud.realm)[before:]]
        asked = [field in call for call in sent if "onepod-owner" in call]
        assert asked == ([True] if previews else [True, False])
        assert any("no early notice" in note for note in script.notes) != previews


# Assumes: With `returnPartialSuccess`, one zone's outage does not fail a list. Source: gcloud's
# `lister.py`. The discovery document advises it and does not define it.
def test_one_zones_outage_hides_only_its_pods_and_is_said(cloud):
    for name, zone in (("lost", A), ("seen", B)):
        obtain(cloud.realm, PodSpec(name, "tpu7x-16", zones=(zone,)), Progress())
    cloud.configure(down_zones=[A])
    script = Script()
    assert [info.place.name for info in survey(cloud.realm, "", script)] == ["seen"]
    assert [note.partition(":")[0] for note in script.notes] == ["lost is not listed"]
    with pytest.raises(OutageError):  # there is nobody to tell
        survey(cloud.realm)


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
    before = len(control.create_requests(cloud.realm))
    script = Script(
        (moment, lambda: control.inject(cloud.realm, "api-outage", "1h")),
        ("no answer", lambda: None),
        ("no answer", lambda: control.inject(cloud.realm, "clear")),
    )
    info, _ = obtain(cloud.realm, SPEC._replace(zones=(A,)), script)
    assert (info.state, script.steps) == ("ready", [])
    assert len(control.create_requests(cloud.realm)) == before + 1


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
