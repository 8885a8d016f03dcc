"""The emulator is honest: the real gcloud works against it, and asks what onepod asks."""

import json

import pytest
from google.cloud import tpu_v2, tpu_v2alpha1

from onepod.emulator import control
from onepod.model.pods import Disk, Place, PodSpec
from tests.support.emulator import Key
from tests.support.gcloud import gcloud, together, tpus

ZONE = "us-central2-b"
DISK = f"projects/emulated-project/zones/{ZONE}/disks/data"
V4 = ("--accelerator-type=v4-16", "--runtime-version=tpu-ubuntu2204-base")


def test_gcloud_creates_lists_describes_and_deletes_a_queued_resource(cloud):
    tpus(cloud, "queued-resources", "create", "ask", "--node-id=made", *V4)
    info = cloud.wait(Place("tpu-api", "emulated-project", ZONE, "made"))
    [listed], described, [node], detailed = together(
        lambda: tpus(cloud, "queued-resources", "list"),
        lambda: tpus(cloud, "queued-resources", "describe", "ask"),
        lambda: tpus(cloud, "tpu-vm", "list"),
        lambda: tpus(cloud, "tpu-vm", "describe", "made"),
    )
    assert listed == described
    assert described["state"]["state"] == "ACTIVE"
    assert node == detailed
    assert [e["ipAddress"] for e in node["networkEndpoints"]] == [h.address for h in info.hosts]
    assert info.owner == ""
    tpus(cloud, "queued-resources", "delete", "ask", "--force")
    assert cloud.resources() == []


@pytest.mark.parametrize("os_login", [False, True])
def test_gcloud_runs_a_command_on_every_worker(cloud, tmp_path, os_login):
    cloud.configure(os_login=os_login, key_delay=0)
    cloud.create(type="v4-32")
    flags = ["--worker=all", "--command=hostname", f"--ssh-key-file={Key(tmp_path / 'key').path}"]
    done = gcloud(cloud, "compute", "tpus", "tpu-vm", "ssh", "pod", f"--zone={ZONE}", *flags)
    assert sorted(name[-4:] for name in done.stdout.split()) == ["-w-0", "-w-1", "-w-2", "-w-3"]


def test_a_node_made_by_gcloud_alone_can_be_described_and_deleted(cloud):
    tpus(cloud, "tpu-vm", "create", "bare", V4[0], "--version=tpu-ubuntu2204-base", "--async")
    info = cloud.wait(Place("tpu-api", "emulated-project", ZONE, "bare"))
    assert (info.type, info.owner, len(info.hosts)) == ("v4-16", "", 2)
    assert cloud.provider.discover("") == []
    cloud.provider.delete(info.place)
    assert cloud.resources() == []


# Assumes: A create request is what gcloud sends for the same flags. Source: gcloud, run.
@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        (
            {"type": "v5e-4", "runtime": "v2-tpuv5-litepod"},
            "--accelerator-type=v5litepod-4 --runtime-version=v2-tpuv5-litepod --node-id=pod",
        ),
        (
            {"type": "v6e-16", "spot": True, "slices": 3, "internal_ips": True},
            "--accelerator-type=v6e-16 --runtime-version=v2-alpha-tpuv6e --spot --node-count=3 "
            "--node-prefix=pod --internal-ips",
        ),
        (
            {
                "type": "v4-32",
                "reserved": True,
                "network": "net",
                "subnetwork": "sub",
                "service_account": "robot@example.com",
                "labels": (("team", "vision"),),
                "disks": (Disk("data", read_only=True),),
            },
            "--accelerator-type=v4-32 --runtime-version=tpu-ubuntu2204-base --node-id=pod "
            "--reserved --network=net --subnetwork=sub --service-account=robot@example.com "
            f"--data-disk=source={DISK},mode=read-only",
        ),
    ],
    ids=["smallest", "spot-multislice", "reserved-with-everything"],
)
@pytest.mark.parametrize("with_notice", [True, False])
def test_onepod_asks_for_what_gcloud_asks_for(cloud, fields, flags, with_notice):
    cloud.configure(stock={ZONE: 0})
    labels = [("onepod-pod", "pod"), ("onepod-owner", "tester"), *fields.get("labels", ())]
    common = ["--valid-until-duration=2100s", "--labels=" + ",".join(map("=".join, labels))]
    [plan] = cloud.provider.plan(cloud.provider.complete(PodSpec("pod", **fields)), "tester")
    words = ["compute", "tpus", "queued-resources", "create", "pod", "--async", f"--zone={ZONE}"]
    if with_notice:
        words = ["alpha", *words, "--autocheckpoint-enabled"]
    else:
        plan = plan.fallback
    gcloud(cloud, *words, *common, *flags.split())
    cloud.provider.submit(plan)  # a repeat of the same request, by its labels
    theirs, ours = control.create_requests(cloud.realm)[-2:]

    # The alpha track spells this default out, even for spot. Google's library has no such field.
    assert theirs["body"].pop("provisioningModel", "STANDARD") == "STANDARD"
    assert plan.body == theirs["body"]
    assert plan.url.endswith(f"{theirs['path']}?queuedResourceId=pod")
    assert ours["path"] == theirs["path"]
    assert ours["query"]["queuedResourceId"] == theirs["query"]["queuedResourceId"]
    types = tpu_v2alpha1 if with_notice else tpu_v2
    sent = [types.QueuedResource.from_json(json.dumps(r["body"])) for r in (ours, theirs)]
    assert sent[0] == sent[1]
