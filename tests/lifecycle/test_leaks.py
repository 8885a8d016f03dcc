import shutil
import time
from pathlib import Path

import pytest

from tests.support.programs import eventually

ZONES = ("us-central2-b", "europe-west4-a", "us-east5-a")
EVERYWHERE = ("--type", "v4-8", "--no-setup", "--zone", ",".join(ZONES))


@pytest.fixture
def user(next_user):
    return next_user


def left(user):
    return {(resource.name, resource.zone) for resource in user.emulator.resources()}


def test_of_zones_that_deliver_together_one_is_kept(user):
    zone = user.json("up", "pod", *EVERYWHERE)["zone"]
    assert left(user) == {("pod", zone)}


def test_a_zone_with_room_wins_over_no_quota_and_no_stock_despite_api_errors(user):
    for fault in (("quota", ZONES[0]), ("stockout", ZONES[1]), ("api-errors", "0.2")):
        user("emulator", "fault", *fault)
    assert user.json("up", "pod", *EVERYWHERE)["zone"] == ZONES[2]
    assert left(user) == {("pod", ZONES[2])}
    user("down", "pod")
    assert left(user) == set()


def test_gc_finds_leaks_without_the_database_and_spares_what_is_used_or_not_ours(user):
    for name in ("busy", "forgotten", "dead"):
        user("up", name, "--type", "v4-8", "--no-setup")
    user("run", "-p", "busy", "-d", "--", "sleep 600")
    user("emulator", "fault", "preempt", "dead", "0")
    user.emulator.create("theirs", owner="someone-else")
    verdicts = {pod["name"]: pod["leak"] for pod in user.json("gc")}
    assert verdicts == {"busy": False, "forgotten": False, "dead": True, "theirs": False}

    shutil.rmtree(user.emulator.realm.folder)
    assert "Nothing was deleted" in user("gc").stderr
    assert len(left(user)) == 4
    assert "in use by job 1" in user("gc", "--idle", "--yes").stdout
    assert {name for name, _ in left(user)} == {"busy", "theirs"}
    assert user.json("jobs", "busy")[0]["state"] == "running"


def test_an_idle_pod_is_deleted_but_not_under_a_job_and_its_files_are_saved(user):
    user("up", "pod", "--type", "v4-8", "--no-setup", "--idle-timeout", "3s")
    assert user.json("run", "--", "sleep 5; echo 42 > result")["state"] == "succeeded"
    eventually(lambda: not left(user), seconds=60)
    eventually(lambda: "had been idle for 3s" in user("status", "pod", code=1).stderr)
    [saved] = Path(user.emulator.realm.folder, "outputs").rglob("result")
    assert saved.read_text() == "42\n"


def test_down_names_files_that_exist_only_on_the_pod(user):
    user.write("code.py", "")
    user("up", "pod", "--type", "v4-16", "--no-setup")
    user("run", "--", "echo w > weights; [ $ONEPOD_WORKER = 0 ] || echo m > $ONEPOD_OUTPUT/metrics")
    user("pull", "weights", user.folder.parent)
    assert (
        "1 file (2 B), such as ~/onepod-output/1/metrics on worker 1" in user("down", "pod").stderr
    )


def test_chip_hours_count_every_chip_of_every_slice(user):
    user("up", "pod", "--type", "v6e-8", "--slices", "4", "--no-setup")
    pod = eventually(lambda: next((p for p in user.json("ls") if p["chip_hours"] >= 0.05), None))
    assert pod["chip_hours"] <= 32 * (time.time() - pod["created"]) / 3600 + 0.01


def test_two_ups_at_once_make_one_pod(user):
    with user.start("up", "pod", *EVERYWHERE) as one, user.start("up", "pod", *EVERYWHERE) as two:
        assert (one.wait(), two.wait()) == (0, 0)
    assert len(left(user)) == 1


def test_a_full_disk_is_named_tears_no_file_and_does_not_stop_a_job(user):
    user.write("big", "old" * 5000)
    user("up", "pod", "--type", "v4-16", "--no-setup")
    user("run", "--", "true")
    user("emulator", "fault", "disk-full", "pod", "1")
    user.write("big", "new" * 5000)
    assert "the disk is full on worker 1" in user("sync", code=1).stderr
    assert (user.work(1) / "big").read_text() == "old" * 5000
    assert "Worker 1's full disk" in user("run", "--no-sync", "--", "seq 9999").stderr
    user("emulator", "fault", "clear")
    user("sync")
    assert (user.work(1) / "big").read_text() == "new" * 5000


def test_input_past_a_limit_is_refused(user):
    assert "4,096" in user("up", "--type", "v4-512", "--slices", "65", code=2).stderr
    with open(user.folder / "huge", "wb") as file:
        file.truncate(21 * 10**9)
    assert "huge is 21 GB" in user("run", "--up", "--type", "v4-8", "--", "true", code=2).stderr
    assert left(user) == set()
