"""Several types, and zones by pattern."""

import shutil

import pytest

UP = ("up", "pod", "--no-setup")


@pytest.fixture
def user(next_user):
    return next_user


def test_two_types_race_in_one_zone_and_the_job_sees_the_winner(user):
    user.emulator.configure(stock={"us-east5-a": 8})
    pod = user.json(*UP, "--type", "v6e-16,v5p-16", "--zone", "us-east5-a")
    assert (pod["name"], pod["type"], len(pod["hosts"])) == ("pod", "v5p-16", 2)
    assert {resource.name for resource in user.emulator.resources()} == {"pod--v5p-16"}
    assert user("run", "--", "echo $ONEPOD_TYPE").stdout.split().count("v5p-16") == 2
    assert user.json(*UP)["created"] == pod["created"]
    shutil.rmtree(user.emulator.realm.folder)
    assert [(p["name"], p["type"]) for p in user.json("ls")] == [("pod", "v5p-16")]
    user("down", "pod")
    assert user.emulator.resources() == []


@pytest.mark.parametrize(("stock", "winner"), [(4, "tpu7x-8"), (8, "v6e-8")])
def test_two_providers_race_and_the_loser_leaves_nothing(user, stock, winner):
    user.emulator.configure(stock={"us-east5-a": stock})
    types = "v6e-8,tpu7x-8" if stock == 4 else "tpu7x-32,v6e-8"
    assert user.json(*UP, "--type", types, "--zone", "us-east5-a")["type"] == winner
    assert len(user.emulator.resources()) == (1 if stock == 4 else 2)
    user("down", "pod")
    assert user.emulator.resources() == []


def test_recovery_races_again_and_may_get_the_other_type(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = ['v6e-8', 'v5p-8']\nzone = 'us-east5-a'")
    user.emulator.configure(stock={"us-east5-a": 8})
    line = "echo $ONEPOD_TYPE; [ $ONEPOD_ATTEMPT = 2 ] || sleep 600"
    with user.start("run", "--up", "--down", "--recover", "--", line) as running:
        assert running.stdout.readline().split()[-1] in (b"v6e-8", b"v5p-8")
        user.emulator.configure(stock={"us-east5-a": 4})
        user("emulator", "fault", "preempt", "pod", "0")
        assert running.communicate()[0].split()[-1] == b"v5p-8"
    assert (running.returncode, user.emulator.resources()) == (0, [])


def test_a_pattern_is_the_zones_that_offer_each_type(user):
    def asked(*flags):
        requests = user.json(*UP, "--dry-run", *flags)["requests"]
        return [
            (r["body"]["tpu"]["nodeSpec"][0]["node"]["acceleratorType"], r["url"].split("/")[7])
            for r in requests
        ]

    user("emulator", "fault", "deny-zone", "us-east5-b")
    assert asked("--type", "v6e-8,v4-8", "--zone", "US-*") == [
        ("v6e-8", "us-east5-a"),
        ("v4-8", "us-central2-b"),
    ]
    said = user(*UP, "--type", "v4-8", "--zone", "europe-*", code=2).stderr
    assert "no zone that matches europe-* offers v4-8" in said
    assert user.json(*UP, "--type", "v4-8", "--zone", "*")["zone"] == "us-central2-b"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--type tpu7x-16 --provider tpu-api", "tpu-api cannot supply a tpu7x-16"),
        ("--type v4-8,v6e-8 --runtime x", "cannot suit every type"),
        ("--type v4-8,v6e-8 --provider gke", "cannot race"),
        ("--type v4-8,v9-8", "unknown accelerator type 'v9-8'"),
        ("--type v4-8 --flex --spot", "both spot and flex"),
        ("--type v6e-8 --flex --max-duration 8d", "10 minutes to 7 days"),
        ("--type v4-8 --boot-disk-size 5GB", "not a disk's size"),
        ("--type v4-8 --metadata novalue", "KEY=VALUE"),
        ("--type v4-8 --price cheap", "not a price"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(offline, flags, words):
    assert words in offline("--emulate", *UP, *flags.split(), code=2).stderr
    assert not offline.json("emulator", "status")["running"]
