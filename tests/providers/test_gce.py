"""What only Compute Engine has: pods of several resources, and VMs that are off for any reason."""

import json
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from onepod.emulator import control
from onepod.lifecycle.find import check_ready
from onepod.model.errors import (
    AccessError,
    CapacityError,
    PodGone,
    QuotaError,
    UsageError,
    ZoneError,
)
from onepod.model.pods import Disk, Place, PodSpec
from onepod.providers.gce import finding, states, supervisor
from onepod.providers.gce.api import Api
from onepod.providers.gce.states import Parts, Slice
from onepod.providers.google import rest
from onepod.providers.google.cloud import get_cloud
from onepod.providers.google.failures import Refusal
from tests.support.cli import User
from tests.support.emulator import Key
from tests.support.programs import eventually, need

ZONE, PROJECT = "us-central2-b", "projects/emulated-project"
SHAPES = ["tpu7x-8", "tpu7x-16"]


@pytest.fixture
def api(gce):
    return Api(rest.Client(get_cloud(gce.realm)), "test", "emulated-project")


@pytest.fixture(scope="module")
def discovery():
    tools = Path(need("saved_model_cli")).parents[1]  # TensorFlow's environment has Google's client
    return json.loads(next(tools.glob("lib/*/*/googleapiclient/*/*/compute.v1.json")).read_text())


def calls(gce, **fields):
    [request] = gce.provider.plan(gce.provider.complete(PodSpec("pod", **fields)), "tester")
    return [*request.before, request]


def send(api, call, **changes):
    api.finish(api.start("POST", call.url.partition("/v1/")[2], {**call.body, **changes}))


def kinds(gce):
    return [resource.kind for resource in gce.resources()]


def check(value, schema, schemas):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    types = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
    assert type(value) is types[schema["type"]]
    assert value in schema.get("enum", [value])
    for item in value if isinstance(value, list) else ():
        check(item, schema["items"], schemas)
    for key in value.keys() - {"fieldFromTheFuture"} if isinstance(value, dict) else ():
        check(value[key], schema.get("additionalProperties") or schema["properties"][key], schemas)


# Assumes: A spot VM with TPUs takes a `preemptionNoticeDuration` of 120 seconds. Source: discovery
# document; Google's page on Spot VMs; none for TPU machine types.
# Assumes: Requests and replies have these fields, parameters and states. Source: discovery
# document. See also every_state_of_compute_engine.
def test_every_request_and_reply_fits_googles_discovery_document(gce, discovery, tmp_path):
    def method(verb, url):
        path = url.partition("/compute/v1/")[2].partition("?")[0]
        return next(
            m
            for resource in discovery["resources"].values()
            for m in resource["methods"].values()
            if m["httpMethod"] == verb
            and re.fullmatch(re.sub(r"\{.*?\}", "[^/]+", m["path"]), path)
        )

    def advised(known):
        """Lists across zones recommend a parameter that the document does not define."""
        return re.findall("`(returnPartialSuccess)`", known["description"])

    seen = []
    with rest.watched(lambda *reply: seen.append(reply)):
        gce.configure(page_size=1, stock={ZONE: 0})
        place = gce.submit("slice", "tpu7x-16", spot=True, disks=(Disk("data", True),))
        eventually(lambda: "enough resources" in gce.provider.describe(place).detail)
        gce.configure(stock={})
        gce.provider.access(gce.wait(place), Key(tmp_path / "key").public, "")
        gce.create("flex", "v6e-8", flex=True)
        gce.create("held", "v5p-8", reservation="ours", subnetwork="sub")
        control.inject(gce.realm, "preempt", "slice", 0)
        gce.provider.zones(PodSpec(type="tpu7x-8"), "*")
        for info in gce.provider.discover(""):
            gce.provider.delete(info.place)
    used = set()
    for verb, url, status, reply in seen:
        known = method(verb, url)
        used.add(known["id"])
        assert set(re.findall(r"[?&](\w+)=", url)) <= {*known["parameters"], *advised(known)}
        if status == 200:
            assert "fieldFromTheFuture" in reply
            check(reply, known["response"], discovery["schemas"])
    assert len(used) == 24
    for sent in control.create_requests(gce.realm)[-5:]:
        check(sent["body"], method("POST", sent["path"])["request"], discovery["schemas"])


def test_every_state_of_compute_engine_has_a_row_and_a_new_one_is_unknown(discovery):
    def words(schema, field):
        return set(discovery["schemas"][schema]["properties"][field]["enum"])

    assert words("Instance", "status") == set(states.INSTANCE_STATES)
    topology = "InstanceGroupManagerStatusAcceleratorTopology"
    assert words(topology, "state") == set(states.TOPOLOGY_STATES)
    vm = {"name": "pod", "status": "DREAMING"}
    parts = Parts(vm, vm, [Slice(None, [vm])])
    assert states.summarize(Place("gce", "p", ZONE, "pod"), parts, 0).state == "unknown"


# Assumes: A host's number is `TPU_WORKER_ID` or `WORKER_ID` in `tpu-env`, or else
# `agent-worker-number`. Source: reports; JAX's `cloud_tpu_cluster.py`.
@pytest.mark.parametrize("attributes", [True, False])
def test_workers_are_in_the_order_that_hosts_report(gce, tmp_path, attributes):
    gce.configure(guest_attributes=attributes)
    user = User(tmp_path, gce.env)
    script = "startup-script=#!/bin/sh\necho ran > $HOME/mark"
    user("up", "pod", "--type", "tpu7x-32", "--metadata", script, "--no-setup")
    said = user("exec", "--", "echo $TPU_WORKER_ID $(hostname -i)").stdout.splitlines()
    hosts = gce.provider.describe(Place("gce", "", ZONE, "pod")).hosts
    assert sorted(said) == [f"[{n}] {n} {hosts[n].address}" for n in range(4)]
    home = gce.host_home("pod", 3)
    names = [(gce.host_home("pod", n).parent / "etc/hostname").read_text() for n in range(4)]
    assert names != sorted(names)
    assert eventually(lambda: (home / "mark").exists())
    functions = sorted(path.name[-4:] for path in (home.parent / "sys/bus/pci/devices").iterdir())
    assert functions == [f"0{chip}.{function}" for chip in range(4, 8) for function in range(2)]
    user("down", "pod", "--yes")


@pytest.mark.parametrize("made", range(1, 3))
def test_a_half_made_pod_is_found_and_can_be_finished_or_deleted(gce, api, made):
    planned = calls(gce, type="tpu7x-16")
    for call in planned[:made]:
        send(api, call)
    [info] = gce.provider.discover("")
    assert (info.state, info.type, info.running_since) == ("failed", "tpu7x-16", 0)
    if made == 2:
        assert gce.create(type="tpu7x-16").uid == info.uid
    gce.provider.delete(info.place)
    assert gce.resources() == []


def test_a_pod_of_several_slices_that_already_exists_is_found_and_deleted_whole(gce, api):
    template, policy, group = calls(gce, type="tpu7x-16")
    template.body["properties"]["labels"]["onepod-slices"] = "2"
    send(api, template)
    for name in ("pod-0", "pod-1"):
        send(api, policy, name=f"{name}-{ZONE}")
        link = {"workloadPolicy": f"{policy.url}/{name}-{ZONE}"}
        send(api, group, name=name, resourcePolicies=link)
    assert [host.slice for host in gce.wait(group.place).hosts] == [0, 0, 1, 1]
    with pytest.raises(UsageError, match="pod-0 is one slice of"):
        gce.provider.delete(group.place._replace(name="pod-0"))
    gce.provider.delete(group.place)
    assert gce.resources() == []


# Assumes: A template or policy that a group uses cannot be deleted. Source: reports.
def test_what_a_group_uses_cannot_be_deleted(gce, api):
    gce.submit(type="tpu7x-16")
    with pytest.raises(Refusal, match="already being used by"):
        api.start("DELETE", f"{PROJECT}/global/instanceTemplates/pod-{ZONE}")


def test_a_strangers_policy_with_our_name_is_neither_used_nor_deleted(gce, api):
    send(api, calls(gce, type="tpu7x-16")[1], description="theirs")
    with pytest.raises(UsageError, match=f"the name pod-{ZONE} is taken"):
        gce.submit(type="tpu7x-16")
    assert kinds(gce) == ["resource-policy"]
    api.finish(api.start("DELETE", f"{PROJECT}/regions/us-central2/resourcePolicies/pod-{ZONE}"))


def test_a_refused_permission_leaves_nothing_and_names_the_role(gce):
    gce.configure(denied=["compute.instanceGroupManagers.create"])
    with pytest.raises(AccessError, match=r"roles/compute\.instanceAdmin\.v1"):
        gce.submit(type="tpu7x-16")
    assert gce.resources() == []


# Assumes: A preemption leaves the operation `compute.instances.preempted` in the zone. A spot slice
# that is off was preempted if nothing else is logged, or if its topology is FAILED. Source: none
# opened for the operation; Google's page on creating a TPU VM instance, for that nobody can stop
# one. See also preempted_only_if_it_is_spot.
@pytest.mark.parametrize("type", SHAPES)
def test_a_vm_that_is_off_is_stopped_or_preempted_by_its_cause(gce, type):
    place = gce.create(type=type, spot=True).place
    for fault, state in ((("stop", "pod"), "stopped"), (("preempt", "pod", 0), "preempted")):
        gce.wait(place)
        control.inject(gce.realm, *fault)
        info = gce.provider.describe(place)
        assert info.state == state
        with pytest.raises(PodGone, match="cannot be started" if "stop" in fault else "Replace it"):
            check_ready(info)
        control.inject(gce.realm, "clear")


# Assumes: A group outlives the VMs that its deadline deletes. Its spot VMs can have no deadline.
# Source: reports. See also has_no_deadline_in_the_cloud.
@pytest.mark.parametrize(
    ("fields", "end"),
    [
        ({"type": "tpu7x-16", "flex": True}, "preempted"),
        ({"type": "tpu7x-8", "spot": True}, "preempted"),
        ({"type": "tpu7x-8"}, None),
    ],
)
def test_the_cloud_ends_a_pod_at_its_deadline(gce, fields, end):
    gce.configure(deadline_speed=400)
    info = gce.create(max_duration=600, **fields)
    assert (round(info.deadline - info.running_since, 1), info.flex) == (1.5, "flex" in fields)
    eventually(lambda: getattr(gce.provider.describe(info.place), "state", None) == end)
    assert time.time() >= info.deadline


def test_a_group_of_spot_vms_has_no_deadline_in_the_cloud(gce):
    assert gce.create(type="v6e-16", spot=True, max_duration=600).deadline == 0


# Assumes: One VM fails at once, unless it is flex-start. That one removes itself when its wait is
# over, and its operation has a code for lack of stock. Source: discovery document; reports; none
# for that code. See also lapses_is_asked_for_again.
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("stockout", CapacityError),
        ("quota", QuotaError),
        ("no-type", ZoneError),
        ("deny-zone", ZoneError),
    ],
)
def test_one_vm_is_refused_at_once(gce, fault, error):
    control.inject(gce.realm, fault, ZONE)
    with pytest.raises(error):
        gce.submit(spot=True)
    control.inject(gce.realm, "clear")
    assert gce.resources() == []


def test_a_flex_start_vm_waits_for_stock_and_a_group_for_quota(gce):
    gce.configure(stock={ZONE: 0}, quota={ZONE: 4})
    place = gce.submit(flex=True)
    assert gce.provider.describe(place).state == "queued"
    big = gce.submit("big", "tpu7x-16")
    eventually(lambda: gce.provider.describe(big).cause == "quota")
    assert gce.provider.describe(big).state == "queued"
    gce.provider.delete(gce.submit("withdrawn", flex=True))
    gce.configure(stock={})
    assert gce.wait(place).flex


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"type": "v5e-4"}, "Use --provider tpu-api"),
        ({"slices": 2}, "Use --provider gke,"),
        ({"type": "v6e-16", "slices": 2}, "Use --provider tpu-api or --provider gke"),
        ({"reserved": True}, "Give --reservation NAME"),
        ({"max_duration": 5}, "from 30 seconds"),
        ({"metadata": (("onepod-worker", "0"),)}, "onepod's own"),
    ],
)
def test_what_compute_engine_cannot_do_is_refused_before_any_request(gce, fields, words):
    with pytest.raises(UsageError, match=words):
        calls(gce, **{"type": "tpu7x-8", **fields})


# Assumes: A group waits for stock or quota while its bulk operation is in progress, and lists its
# errors in `lastProgressCheck`. Source: Google's page on a bulk operation's status.
@pytest.mark.parametrize(
    ("codes", "is_trying", "state", "cause"),
    [
        ("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", True, "queued", "capacity"),
        ("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS QUOTA_EXCEEDED", True, "queued", "quota"),
        ("INSUFFICIENT_CAPACITY", True, "queued", "capacity"),
        ("VM_MIN_COUNT_NOT_REACHED", True, "queued", "capacity"),
        ("NOT_YET_INVENTED", True, "queued", ""),
        ("NOT_YET_INVENTED ZONE_RESOURCE_POOL_EXHAUSTED", False, "failed", "capacity"),
        ("VM_MIN_COUNT_NOT_REACHED PERMISSIONS_ERROR", False, "failed", ""),
    ],
)
@pytest.mark.parametrize("is_bare", [False, True])
def test_a_group_waits_while_the_cloud_tries_and_its_codes_say_why(
    codes, is_trying, state, cause, is_bare
):
    errors = {"errors": [{"code": c, "message": f"<{n}>"} for n, c in enumerate(codes.split())]}
    bulk = {"inProgress": is_trying, "lastProgressCheck": errors if is_bare else {"error": errors}}
    group = {"targetSize": 2, "status": {"isStable": not is_trying, "bulkInstanceOperation": bulk}}
    info = states.summarize(Place("gce", "p", ZONE, "pod"), Parts({}, {}, [Slice(group, [])]), 0)
    assert (info.state, info.cause) == (state, cause)
    assert info.detail.endswith(errors["errors"][-1]["message"])


@pytest.mark.parametrize(
    ("model", "logged", "topology", "state"),
    [
        ("SPOT", "", "INCOMPLETE", "preempted"),
        ("SPOT", "compute.instances.guestTerminate", "FAILED", "preempted"),
        ("SPOT", "compute.instances.preempted compute.instances.guestTerminate", "", "preempted"),
        ("SPOT", "compute.instances.preempted delete", "", "deleting"),
        ("SPOT", "compute.instances.guestTerminate", "INCOMPLETE", "stopped"),
        ("STANDARD", "", "FAILED", "stopped"),
    ],
)
def test_a_slice_that_is_off_is_preempted_only_if_it_is_spot(model, logged, topology, state):
    place, vm = Place("gce", "p", ZONE, "pod"), {"name": "a", "id": "1", "status": "TERMINATED"}
    log = [
        {"operationType": kind, "insertTime": f"2026-01-01T00:00:0{n}Z"}
        for n, kind in enumerate(logged.split())
    ]
    group = {"targetSize": 1, "status": {"appliedAcceleratorTopologies": [{"state": topology}]}}
    parts = Parts({}, {"scheduling": {"provisioningModel": model}}, [Slice(group, [vm])])
    parts = finding.inquire(SimpleNamespace(items=lambda *_: log), place, parts)
    assert states.summarize(place, parts, 0).state == state


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("ours/reservationBlocks/b-1", "ours/reservationBlocks/b-1"),
        ("r/reservationBlocks/b/reservationSubBlocks/s",) * 2,
        (f"projects/p/locations/{ZONE}/reservations/r", "projects/p/reservations/r"),
        (
            f"projects/p/locations/{ZONE}/reservations/r/reservationBlocks/b",
            "projects/p/reservations/r/reservationBlocks/b",
        ),
    ],
)
def test_a_reservation_may_name_a_block(gce, cloud, given, sent):
    [call] = calls(gce, type="v6e-4", reservation=given)
    assert call.body["reservationAffinity"]["values"] == [sent]
    if "Blocks" in given:
        with pytest.raises(UsageError, match="--provider gce"):
            calls(cloud, type="v6e-4", reservation=given)


# Assumes: An AI zone's parent has the same last letter, and supplies an e2-micro. Source: Google's
# page on AI zones.
@pytest.mark.parametrize("zone", ["us-south1-ai1b", "us-south1-b"])
def test_a_supervisors_vm_is_never_in_an_ai_zone(gce, zone):
    place = supervisor.place_for(Place("gce", "emulated-project", zone, "pod"), 1)
    gce.provider.submit(supervisor.request(place, PodSpec(), "tester", ""))
    assert gce.wait(place).place.zone == "us-south1-b"


def test_the_longest_name_fits_every_resource(gce):
    assert len(gce.create("a" * 63, "tpu7x-16").hosts) == 2


def test_zones_are_those_that_list_the_machine_type(gce):
    assert gce.provider.zones(PodSpec(type="v6e-16"), "us-*") == ["us-east5-a", "us-east5-b"]


@pytest.mark.parametrize(("off", "type"), [("api_enabled", "tpu7x-8"), ("compute_enabled", "v4-8")])
def test_a_project_needs_only_the_api_that_it_uses(gce, tmp_path, off, type):
    gce.configure(**{off: False})
    user = User(tmp_path, gce.env)
    assert user.json("ls") == []
    said = user("adopt", "typo", "--zone", ZONE, code=None).stderr
    assert "no TPU named typo" in said
    assert "is not enabled" in said
    user("up", "pod", "--type", type, "--no-setup")
    assert [pod["type"] for pod in user.json("ls")] == [type]
    user("gc", "--idle", "--yes")
    assert gce.resources() == []
