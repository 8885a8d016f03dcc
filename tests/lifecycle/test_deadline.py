"""Flex-start and --max-duration."""

import time

import pytest

from tests.support.programs import eventually

UP = ("up", "pod", "--no-setup", "--type", "v6e-4")
SAVES = "trap 'echo saved > ckpt; echo saved; exit 0' TERM; sleep 600 & wait"


# Assumes: Flex-start, a run's duration and the boot disk's size are fields of the TPU API's
# v2alpha1. Source: its discovery document. The protos lack flex-start and the size.
def test_the_request_for_flex_start_goes_to_the_api_that_has_it(offline):
    flags = ("--flex", "--max-duration", "2h", "--slices", "2", "--boot-disk-size", "1TB")
    words = (*UP, "--dry-run", *flags, "--metadata", "a=b,c=d", "--emulate")
    [request] = offline.json(*words)["requests"]
    body, [spec] = request["body"], request["body"]["tpu"]["nodeSpec"]
    assert "/v2alpha1/" in request["url"]
    assert body["provisioningModel"] == "FLEX_START"
    assert body["runDuration"] == {"maxRunDuration": "7200s"}
    assert spec["multiNodeParams"] == {"nodeCount": 2, "nodeIdPrefix": "pod"}
    assert spec["node"]["bootDiskConfig"] == {"diskSizeGb": "1024"}
    assert spec["node"]["metadata"] == {"a": "b,c=d"}


def test_the_cloud_ends_a_flex_pod_and_its_job_is_warned_in_time(user):
    user.emulator.configure(deadline_speed=40)
    assert "cannot enforce" not in user(*UP, "--flex", "--max-duration", "10m").stderr
    pod = user.json("status")
    assert pod["flex"]
    assert 13 < pod["deadline"] - pod["created"] < 25
    assert "left, until it is ended by the cloud" in user("status").stdout
    done = user("run", "--", SAVES, code=125)
    assert done.stdout == "saved\n"
    assert "reached the end of its max_duration" in done.stderr
    assert "time of pod is up" in user("run", "--", "true", code=125).stderr
    eventually(lambda: user.json("status")["state"] == "preempted")


@pytest.mark.parametrize("type", ["v6e-4", "tpu7x-16"])
def test_with_recovery_the_deadline_is_one_more_preemption(user, type):
    user.emulator.configure(deadline_speed=40)
    flags = ("--up", "--down", "--recover", "--type", type, "--flex", "--max-duration", "10m")
    job = user.json("run", "-p", "pod", *flags, "--", f"[ $ONEPOD_ATTEMPT = 2 ] || {{ {SAVES}; }}")
    assert (job["state"], job["attempts"], user.emulator.resources()) == ("succeeded", 2, [])
    assert user("logs", "-w", "0").stdout == "saved\n"


def test_where_the_cloud_cannot_end_a_pod_that_is_said_and_this_machine_does(user):
    assert "cannot enforce --max-duration" in user(*UP, "--max-duration", "10s").stderr
    deadline = user.json("status")["deadline"]
    user("run", "-d", "--", SAVES)
    eventually(lambda: not user.emulator.resources(), 60)
    assert time.time() > deadline
    said = eventually(lambda: "Saved in" in (s := user("status", "pod", code=1).stderr) and s)
    assert "Its time was up" in said
