"""The queue goes on without the laptop, an agent, its scheduler, the hub or the pod."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

from onepod.emulator import control
from tests.queue.test_queue import gate, queue
from tests.support.laptop import close_laptop
from tests.support.programs import eventually
from tests.support.sshd import processes_with


def marks(folder):
    return Counter((folder / "marks").read_text().split() if (folder / "marks").exists() else ())


def test_the_queue_outlives_the_agent_its_scheduler_and_the_hub(user, tmp_path):
    user.write("onepod.toml", "[env]\nTOKEN = { from_env = true }\n")
    user.env["TOKEN"] = "hunter22"
    user("up", "pod", "--type", "v4-16", "--no-setup")
    for n in range(1, 6):
        line = f"echo $ONEPOD_JOB:${{#TOKEN}} >> {tmp_path}/marks; {gate(tmp_path, n)}"
        queue(user, "--chips", "4", "-w", "1", "--", line)
    whole = queue(user, "--queue", "--", "true")
    close_laptop(user.emulator.realm)
    folder = user.emulator.host_home("pod", 0) / ".onepod/pods/pod-0"
    faults = (
        lambda: os.kill(json.loads((folder / "agent.json").read_text())["pid"], signal.SIGKILL),
        lambda: os.kill(processes_with("cmdline", folder)[0], signal.SIGKILL),
        lambda: control.inject(user.emulator.realm, "kill-host", "pod", "0"),
    )
    for n, fault in enumerate(faults, 1):
        fault()
        (tmp_path / str(n)).touch()
        eventually(lambda n=n: len(marks(tmp_path)) == n + 1)
    added = queue(user, "--chips", "1", "--", "true", TOKEN="another")
    for n in (4, 5):
        (tmp_path / str(n)).touch()
    user("wait", added["id"])
    assert marks(tmp_path) == {f"{n}:8": 1 for n in range(1, 6)}
    jobs = user.json("jobs")
    assert [job["state"] for job in jobs] == ["succeeded"] * 5 + ["pending", "succeeded"]
    assert "waits for worker 0" in jobs[whole["id"] - 1]["reason"]


def test_supervised_jobs_outlive_the_pod_which_goes_when_the_queue_is_empty(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v4-8'\n")
    line = f"echo $ONEPOD_JOB-$ONEPOD_ATTEMPT | tee -a {tmp_path}/marks; "
    flags = ("--up", "--recover")
    queue(user, *flags, "--down", "--chips", "2", "--", line + gate(tmp_path, "first"))
    queue(user, *flags, "--chips", "4", "--after", "1", "--", line + gate(tmp_path))
    queue(user, *flags, "--after", "2", "--", line + gate(tmp_path, "third"))
    queue(user, *flags, "--queue", "--after", "2", "--", line)
    (tmp_path / "first").touch()
    user("wait", "1")
    eventually(lambda: "2-1\n" in user("logs", "2").stdout, 60)
    assert user.json("cancel", "4")["state"] == "cancelled"
    control.inject(user.emulator.realm, "preempt", "pod", "1")
    eventually(lambda: "2-2" in marks(tmp_path), 60)
    queue(user, "--after", "3", "--", line + gate(tmp_path, "last"))
    (tmp_path / "go").touch()
    user("wait", "2")  # so job 3 is the last, which sees to the pod
    (tmp_path / "third").touch()
    eventually(lambda: "5-1" in marks(tmp_path))
    eventually(lambda: "when its queue is empty" in user("jobs").stdout)
    assert [job["state"] for job in user.json("jobs")][2:] == ["succeeded", "cancelled", "running"]
    (tmp_path / "last").touch()
    user("wait", "3")
    assert user.emulator.resources() == []
    assert marks(tmp_path) == dict.fromkeys(("1-1", "2-1", "2-2", "3-1", "5-1"), 1)
    assert user("logs", "2").stdout == "2-1\n2-2\n"


def test_supervised_jobs_reach_a_new_pod_in_their_order(user, tmp_path):
    step = f"[[setup.step]]\nname = 'slow'\nrun = '{gate(tmp_path)}'\n"
    user.write("onepod.toml", f"[pod]\nname = 'pod'\ntype = 'v4-8'\n{step}")
    for _ in range(3):
        queue(user, "--up", "--queue", "--", f"echo $ONEPOD_JOB >> {tmp_path}/marks")
    (tmp_path / "go").touch()
    eventually(lambda: len(marks(tmp_path)) == 3, 90)
    assert list(marks(tmp_path)) == ["1", "2", "3"]


def test_a_pod_deletes_itself_only_when_its_queue_is_empty(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v4-16'\nbucket = 'gs://runs'\n")
    user("up", "--no-setup", "--idle-timeout", "1h")
    line = f"echo $ONEPOD_JOB | tee -a {tmp_path}/marks"
    queue(user, "--down", "--queue", "--", f"{gate(tmp_path)}; echo first")
    eventually(lambda: user.json("jobs")[0]["state"] == "running")
    queue(user, "--chips", "1", "-w", "1", "--", f"{line} > result; cat result")
    close_laptop(user.emulator.realm)
    (tmp_path / "go").touch()
    eventually(lambda: not user.emulator.resources(), 60)
    assert [job["state"] for job in user.json("jobs")] == ["succeeded"] * 2
    assert user("logs", "1", "-w", "1").stdout == "first\n"
    assert user("logs", "2").stdout == "2\n"
    user("pull", "result", tmp_path / "result")
    assert Path(tmp_path, "result").read_text() == "2\n"
