"""The real gcloud works against the emulator's Compute Engine, and asks what onepod asks."""

import json
import re

import pytest

from onepod.emulator import control
from onepod.model.pods import Disk, PodSpec
from tests.support.cli import User
from tests.support.gcloud import gcloud, together

ZONE, REGION = "--zone=us-central2-b", "--region=us-central2"
VM = (
    "--machine-type=tpu7x-standard-4t --maintenance-policy=TERMINATE "
    "--image-family=ubuntu-accel-2404-amd64-tpu-tpu7x --image-project=ubuntu-os-accelerator-images"
)
PROJECT = "projects/emulated-project"


def compute(cloud, line, *more):
    """Only the alpha track of gcloud 528 has bulk groups, and only it and beta flex-start."""
    done = gcloud(cloud, "alpha", "compute", *line.split(), *more, "--format=json")
    return json.loads(done.stdout or "null")


def plain(body):
    """Without the hosts of links, and what gcloud spells out though it is the default."""
    text = re.sub(r'https?://[^"]*?/(?=projects/)', "", json.dumps(body))
    body = json.loads(text.replace("zones/-/imageFamilyViews", "global/images/family"))
    defaults = {"deletionProtection": False, "preemptible": False}

    def strip(value):
        if isinstance(value, dict):
            kept = {k: strip(v) for k, v in value.items() if (k, v) not in defaults.items()}
            return {k: v for k, v in kept.items() if k not in ("zone", "region") and v != {}}
        return [strip(item) for item in value] if isinstance(value, list) else value

    return strip(body)


def planned(gce, folder, **fields):
    """The bodies that onepod would send, and gcloud's flags for what onepod adds to a VM."""
    [request] = gce.provider.plan(gce.provider.complete(PodSpec("pod", **fields)), "tester")
    request = request.fallback or request  # gcloud 528 has no flag for a notice of preemption
    bodies = [call.body for call in (*request.before, request)]
    vm = bodies[0].get("properties", bodies[0])
    script = folder / "script"
    script.write_text(vm["metadata"]["items"][-1]["value"])
    labels = ",".join(map("=".join, vm["labels"].items()))
    return bodies, (
        *(f"--labels={labels}", "--scopes=cloud-platform", "--boot-disk-size=100GB"),
        *(
            "--metadata=enable-guest-attributes=TRUE",
            f"--metadata-from-file=startup-script={script}",
        ),
    )


def make_slice(cloud, name, part, *template_flags, description=""):
    policy = "--type=high-throughput --accelerator-topology=2x2x2"
    together(
        lambda: compute(cloud, f"instance-templates create {part} {VM}", *template_flags),
        lambda: compute(
            cloud,
            f"resource-policies create workload-policy {part} {policy} {REGION}",
            f"--description={description}",
        ),
    )
    compute(
        cloud,
        f"instance-groups managed create {name} --size=2 --target-size-policy-mode=bulk {ZONE} "
        f"--template={part} --default-action-on-vm-failure=do-nothing "
        f"--workload-policy={PROJECT}/regions/us-central2/resourcePolicies/{part}",
    )


# Assumes: A slice is a template, a workload policy and a bulk group that does not repair, asked for
# as gcloud does. Source: Google's guide to a MIG with a multi-host TPU slice; gcloud, run. See also
# the_instance_that_gcloud_asks_for.
# Assumes: An operation is RUNNING, then DONE, and is polled at its `selfLink`. Links name either of
# two hosts. Source: a recording.
def test_gcloud_creates_lists_and_deletes_the_slice_that_onepod_asks_for(gce, tmp_path):
    ours, flags = planned(gce, tmp_path, type="tpu7x-16", flex=True, max_duration=3600)
    flex = (
        "--provisioning-model=FLEX_START --max-run-duration=1h --instance-termination-action=DELETE"
    )
    part = "pod-us-central2-b"
    make_slice(gce, "pod", part, *flags, *flex.split(), description=ours[1]["description"])
    theirs = sorted(control.create_requests(gce.realm)[-3:], key=lambda sent: sent["path"])
    assert [plain(sent["body"]) for sent in theirs] == list(map(plain, ours))

    [info] = gce.provider.discover("")
    info = gce.wait(info.place)
    members, instances, [group] = together(
        lambda: compute(gce, f"instance-groups managed list-instances pod {ZONE}"),
        lambda: compute(gce, "instances list"),
        lambda: compute(gce, "instance-groups managed list"),
    )
    assert [member["instanceStatus"] for member in members] == ["RUNNING"] * 2
    listed = [instance["networkInterfaces"][0]["networkIP"] for instance in instances]
    assert listed == [host.address for host in reversed(info.hosts)]
    assert group["status"]["appliedAcceleratorTopologies"][0]["state"] == "ACTIVE"
    compute(gce, f"instance-groups managed delete pod {ZONE}")
    together(
        lambda: compute(gce, f"resource-policies delete {part} {REGION}"),
        lambda: compute(gce, f"instance-templates delete {part}"),
    )
    assert gce.resources() == []


# Assumes: tpu7x has the image family `ubuntu-accel-2404-amd64-tpu-tpu7x`. Source: reports.
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"spot": True, "internal_ips": True, "network": "net", "subnetwork": "sub"},
            "--provisioning-model=SPOT --instance-termination-action=STOP --no-restart-on-failure "
            "--no-address --network=net --subnet=sub",
        ),
        (
            {
                "reservation": "ours/reservationBlocks/b",
                "service_account": "a@b.c",
                "disks": (Disk("data", True),),
            },
            "--provisioning-model=RESERVATION_BOUND --instance-termination-action=DELETE "
            "--reservation-affinity=specific --reservation=ours/reservationBlocks/b "
            "--service-account=a@b.c --disk=name=data,mode=ro",
        ),
    ],
    ids=["spot", "reserved"],
)
def test_onepod_asks_for_the_instance_that_gcloud_asks_for(gce, tmp_path, fields, words):
    [ours], flags = planned(gce, tmp_path, type="tpu7x-8", **fields)
    compute(gce, f"instances create pod {VM} {ZONE} {words}", *flags)
    assert plain(control.create_requests(gce.realm)[-1]["body"]) == plain(ours)


def test_a_slice_that_gcloud_made_is_adopted_in_order_and_leaves_what_it_used(emulator, tmp_path):
    make_slice(emulator, "theirs", "shared")
    user = User(tmp_path, emulator.env)
    user("adopt", "theirs", ZONE)
    lines = user("exec", "--", "echo $ONEPOD_WORKER $TPU_WORKER_ID").stdout.splitlines()
    assert sorted(lines) == ["[0] 0 0", "[1] 1 1"]
    user("down", "theirs", "--yes")
    assert [r.kind for r in emulator.resources()] == ["instance-template", "resource-policy"]
