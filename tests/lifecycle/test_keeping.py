"""A pod that is in use, or may be, is kept. What goes with a pod is named."""

import fcntl
import os
import resource
import signal
import threading
import time
from pathlib import Path

import pytest

from onepod import background
from tests.support.programs import eventually

UP = ("up", "pod", "--type", "v4-16", "--no-setup")
UP_ONE = ("up", "pod", "--type", "v4-8", "--no-setup")


@pytest.fixture
def user(next_user):
    return next_user


def supervisor(user):
    lock = Path(user.emulator.realm.folder, "runs/pod/1/supervisor.lock")
    return int(eventually(lambda: lock.read_text().split())[0])


def saved(user, name):
    return sorted(path.read_text() for path in Path(user.emulator.realm.folder).rglob(name))


@pytest.mark.parametrize(
    ("fault", "state"), [(("maintenance", "pod", "0"), "repairing"), (("stop", "pod"), "stopped")]
)
def test_a_pod_that_is_down_keeps_its_disks_through_gc_and_up(user, fault, state):
    user(*UP)
    user("run", "--", "echo week > work")
    user("emulator", "fault", *fault)
    assert user.json("status")["state"] == state
    assert [(pod["leak"], pod["deleted"]) for pod in user.json("gc", "--idle", "--yes")] == [
        (False, False)
    ]
    assert state[:6] in user(*UP, "--timeout", "1", code=1).stderr
    user("emulator", "fault", "clear")
    user(*UP)
    assert user("exec", "-w", "1", "--", "cat work").stdout == "week\n"


def test_only_files_whose_content_was_pulled_count_as_saved(user, tmp_path):
    user(*UP)
    user("run", "--", 'mkdir ckpt; echo "shard $ONEPOD_WORKER" > ckpt/s.bin; echo all > ckpt/same')
    user("pull", "ckpt", tmp_path / "copy")
    user("exec", "-w", "0", "--", "echo old > moved; touch -d 2001-01-01 moved; mv moved ckpt")
    assert "2 files" in user("run", "--down", "--", "true").stderr
    assert (saved(user, "s.bin"), saved(user, "moved")) == (["shard 1\n"], ["old\n"])
    assert user.emulator.resources() == []


def test_a_work_folder_that_is_a_virtual_environment_hides_no_other_file(user):
    user(*UP)
    user("run", "--down", "--", "mkdir lib ckpt; touch pyvenv.cfg lib/rebuilt; echo 1 > ckpt/w")
    assert (saved(user, "w"), saved(user, "rebuilt")) == (["1\n"] * 2, [])


def test_a_pull_that_could_not_be_stored_does_not_count(user, tmp_path):
    user(*UP)
    user("run", "--", "mkdir ckpt; echo w > ckpt/w")
    (tmp_path / "ckpt/w").mkdir(parents=True)
    user("pull", "ckpt", tmp_path, code=1)
    assert "Only on the pod: 2 files" in user("down", "pod").stderr


def test_files_that_cannot_be_saved_keep_the_pod(user):
    user(*UP)
    user("run", "-d", "--down", "--", "truncate -s 3G weights")
    said = user("wait").stderr
    assert "pod was kept, and may be billing: only it has 2 files (6.44 GB)" in said
    assert not user.json("gc", "--idle", "--yes")[0]["deleted"]
    user("exec", "--", "echo 42 > weights")
    blocker = Path(user.emulator.realm.folder, "outputs")
    blocker.touch()
    assert "could not be saved" in user("gc", "--idle", "--yes").stderr
    blocker.unlink()
    assert "Saved in" in user("gc", "--idle", "--yes").stderr
    assert (saved(user, "weights"), user.emulator.resources()) == (["42\n"] * 2, [])


def test_a_host_that_does_not_answer_is_not_taken_for_idle(user):
    user(*UP, "--idle-timeout", "4s")
    user("emulator", "fault", "kill-host", "pod", "1")
    eventually(lambda: "has not deleted it: worker 1 did not answer" in user("status").stdout)
    [found] = user.json("gc", "--idle", "--yes")
    assert (found["deleted"], found["reason"]) == (
        False,
        "worker 1 did not answer, so it may be in use",
    )
    assert "No answer came from worker 1" in user("down", "pod").stderr
    assert user.emulator.resources() == []


@pytest.mark.parametrize("ending", [("cancel",), ("down", "pod", "--yes")])
def test_a_stopped_supervisor_holds_up_neither_cancel_nor_down(user, ending):
    user(*UP_ONE)
    user("run", "-d", "--down", "--", "echo begun; sleep 600")
    eventually(lambda: "begun" in user("logs").stdout)
    os.kill(supervisor(user), signal.SIGSTOP)
    user(*ending)
    assert (user.json("jobs")[0]["state"], user.emulator.resources()) == ("cancelled", [])


def test_a_closed_zone_ends_a_job_that_has_no_pod_yet_at_once(user):
    user("emulator", "start")
    user("emulator", "fault", "deny-zone", "us-east5-a")
    flags = ("--up", "--type", "v5p-8", "--zone", "us-east5-a")
    assert "trying again" not in user("run", *flags, "--", "true", code=125).stderr


def test_cancel_says_what_holds_it_up(user):
    user("emulator", "start")
    user("emulator", "fault", "stockout", "us-east5-a")
    user("run", "-d", "-p", "pod", "--up", "--type", "v5p-8", "--zone", "us-east5-a", "--", "true")
    eventually(user.emulator.resources)
    user("emulator", "fault", "deny-zone", "us-east5-a")
    cancel = user.start("cancel", "-p", "pod")
    assert any(b"trying again" in line for line in cancel.stderr)
    user("emulator", "fault", "clear")
    cancel.communicate()
    assert (cancel.returncode, user.emulator.resources()) == (0, [])


def test_a_log_that_cannot_be_written_here_costs_neither_the_job_nor_a_line(user, tmp_path):
    user(*UP)
    wait = f"until [ -e {tmp_path}/$1 ]; do sleep 0.05; done"
    user("run", "-d", "--down", "--", f"w() {{ {wait}; }}; echo 0; w full; seq 9999; w room")
    eventually(lambda: user("logs").stdout.count("0") >= 2)
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(supervisor(user), resource.RLIMIT_FSIZE, (4096, unlimited))
    (tmp_path / "full").touch()
    eventually(lambda: "File too large" in user.json("jobs")[0]["reason"])
    assert user.json("jobs")[0]["state"] == "running"
    resource.prlimit(supervisor(user), resource.RLIMIT_FSIZE, (unlimited, unlimited))
    (tmp_path / "room").touch()
    assert user.json("wait")["state"] == "succeeded"
    assert user("logs", "-w", "1").stdout.split() == list(map(str, range(10000)))


def test_wait_does_not_answer_for_an_old_job_when_the_latest_is_out_of_reach(user):
    user(*UP_ONE)
    user("run", "--retries", "1", "--", "true")
    user("run", "-d", "--", "sleep 600")
    user("emulator", "fault", "cut-link", "pod", "600")
    assert "give its id, such as 1" in user("wait", code=125).stderr
    user("cancel", code=1)
    assert user.json("wait", "1")["state"] == "succeeded"
    user("down", "pod")
    assert "job 2 had no supervisor" in user("wait", code=125).stderr


def test_the_file_can_put_a_setting_back_to_its_default(user):
    user(*UP_ONE, "--spot", "--idle-timeout", "1h")
    user.write("onepod.toml", "[pod]\nspot = false\nidle_timeout = 0")
    body = user.json(*UP_ONE, "--dry-run")["requests"][0]["body"]
    assert "spot" not in body
    assert "idle" not in str(body)
    user(*UP_ONE)
    assert not Path(user.emulator.realm.pod_folder("pod"), "idle.json").exists()


def test_a_command_that_looks_for_a_supervisor_does_not_keep_one_from_starting(user, tmp_path):
    stem = str(tmp_path / "idle")
    with open(stem + ".lock", "w") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        assert not background.is_running(stem)
        threading.Thread(target=lambda: (time.sleep(0.2), looking.close())).start()
        assert background.start("onepod.jobs.supervised.process", user.emulator.realm, "pod", stem)


def test_trusting_a_host_key_on_first_use_is_said(user):
    assert "is trusted" not in user(*UP).stderr
    user("down", "pod")
    user.emulator.configure(guest_attributes=False)
    assert "no SSH host key for workers 0-1" in user(*UP).stderr


def test_pull_finds_the_host_that_has_the_path(user):
    user("up", "pod", "--type", "v4-32", "--no-setup")
    user("exec", "-w", "2", "--", "echo rank0 > one")
    user("exec", "-w", "1,3", "--", "touch two")
    assert "from worker 2" in user("pull", "one").stderr
    assert (user.folder / "one").read_text() == "rank0\n"
    user("pull", "one", "-w", "0", code=1)
    assert "workers 1,3 have" in user("pull", "two", code=1).stderr
    assert "there is no" in user("pull", "three", code=1).stderr
