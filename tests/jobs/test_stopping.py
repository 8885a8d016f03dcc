"""A job that is stopped, by its user or by a shutdown, has time to save and all that it needs."""

import contextlib
import json
import os
import signal

import pytest

from tests.support.laptop import close_laptop
from tests.support.programs import eventually
from tests.support.sessions import kill
from tests.support.sshd import MARKER, processes_with

pytest_plugins = ["tests.support.sessions"]

# As with PyTorch's DataLoader, its worker dies of SIGTERM, and it cannot save without it.
TRAIN = """\
import multiprocessing, os, signal, sys, time
held = [open(path) for path in sys.argv[1:]]
loader = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
loader.start()
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
print("ready")
while not told:
    time.sleep(0.01)
time.sleep(4)
print("saved", len(told), "with its loader" if loader.is_alive() else "alone")
os._exit(0)
"""
SAVED = "saved 1 with its loader"
DEAF = "trap '' TERM; echo ready; sleep 600"


def await_ready(user, count=2):
    eventually(lambda: user("logs").stdout.count("ready") == count, seconds=60)


def test_the_holder_of_the_chips_is_told_first_and_its_script_does_not_go_on(user):
    user.write("train.py", TRAIN)
    user("up", "pod", "--type", "v4-8", "--no-setup")
    user("emulator", "fault", "no-libtpu", "pod")  # so that only the program shows as a holder
    user("run", "-d", "--", "python3 train.py $ONEPOD_HOST_ROOT/dev/accel0 | cat; echo next")
    await_ready(user, 1)
    assert user.json("cancel")["state"] == "cancelled"
    assert user("logs").stdout == f"ready\n{SAVED}\n"


# Assumes: A preemption presses the ACPI power button and waits 30 seconds, on the TPU API too.
# Source: Compute Engine's page on Spot VMs; inferred for the TPU API.
def test_a_shutdown_with_no_notice_ends_in_a_checkpoint_and_is_no_success(user):
    user.write("train.py", TRAIN)
    line = "[ $ONEPOD_ATTEMPT = 2 ] || python3 train.py"
    user("run", "-p", "pod", "--up", "--recover", "-d", "--type", "tpu7x-16", "--spot", "--", line)
    await_ready(user)
    user("emulator", "fault", "preempt", "pod", "0")
    job = user.json("wait")
    assert (job["state"], job["attempts"]) == ("succeeded", 2)
    assert user("logs").stdout.count(SAVED) == 2


def test_with_no_unit_a_job_outlives_the_hang_up_and_gets_one_sigterm(new_rig):
    new_rig.enrol()
    (new_rig.root / "train.py").write_text(TRAIN)
    job = new_rig.pod.run("exec python3 train.py")
    eventually(lambda: all("ready" in job.output(worker) for worker in new_rig.workers))
    session = processes_with("environ", f"{MARKER}={new_rig.servers[1]._mark}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        for pid in session:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    ended = job.wait()
    assert (ended.state, ended.failed_worker) == ("lost", 1)
    assert job.output(1) == "ready\nsaved 1 alone\n"


@pytest.mark.parametrize("flags", [(), ("--queue",), ("--retries", "1")])
def test_a_second_ctrl_c_kills_at_once(onepod, flags):
    with onepod.start("run", "--grace", "1h", *flags, "--", DEAF) as client:
        assert b"ready" in client.stdout.readline()
        client.send_signal(signal.SIGINT)
        assert any(b"Ctrl-C kills it" in line for line in client.stderr)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
    assert onepod.json("jobs")[-1]["state"] == "cancelled"


def test_the_grace_is_the_flags_or_else_the_configs(onepod):
    onepod.write("onepod.toml", "[pod]\ngrace = '0.2s'\n")
    onepod("run", "--timeout", "1s", "--", DEAF, code=124)
    saves = "trap 'sleep 1; echo saved; exit' TERM; sleep 600 & wait"
    done = onepod("run", "--timeout", "1s", "--grace", "1m", "--", saves, code=124)
    assert done.stdout.count("saved") == 4


def test_the_agent_starts_again_after_a_crash_and_a_reboot_with_nobody_connected(user):
    user("up", "pod", "--type", "v4-8", "--no-setup")
    record = user.emulator.host_home("pod", 0) / ".onepod/pods/pod-0/agent.json"
    close_laptop(user.emulator.realm)
    first = record.read_text()
    kill(json.loads(first)["pid"])
    second = eventually(lambda: record.read_text() != first and record.read_text())
    for fault in (("stop", "pod"), ("clear",)):
        user("emulator", "fault", *fault)
    eventually(lambda: record.read_text() != second)
