"""One process sees to all of a pod's supervised jobs, and to its idle_timeout."""

import os
import signal
from pathlib import Path

from tests.support.programs import eventually
from tests.support.sshd import processes_with


def supervisors(user):
    own = set(processes_with("cmdline", user.emulator.realm.home))
    return [*own.intersection(processes_with("cmdline", "onepod.jobs.supervised.process"))]


def kill_supervisor(user):
    eventually(lambda: len(supervisors(user)) == 1)
    os.kill(*supervisors(user), signal.SIGKILL)
    eventually(lambda: not supervisors(user))


def waits(folder):
    return f"touch {folder}/began; until [ -e {folder}/go ]; do sleep .1; done"


def test_jobs_share_a_supervisor_and_keep_their_own_secrets(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\n[env]\nKEY = { from_env = true }")
    user("up", "--type", "v4-8", "--no-setup", "--idle-timeout", "1h", KEY="none")
    line = f"echo $KEY $HF_TOKEN >> {tmp_path}/seen; until [ -e {tmp_path}/go ]; do sleep .1; done"
    for n in "123":
        words = ("run", "-d", "--queue", "--recover", "-e", f"HF_TOKEN=token{n}", "--", line)
        user(*words, KEY=f"key-{n}")
    eventually(lambda: len(supervisors(user)) == 1)
    locks = Path(user.emulator.realm.runs_folder("pod")).glob("*/supervisor.lock")
    assert [int(lock.read_text().split()[0]) for lock in locks] == supervisors(user) * 3
    (tmp_path / "go").touch()
    user("wait", "3")
    assert (tmp_path / "seen").read_text() == "key-1 token1\nkey-2 token2\nkey-3 token3\n"
    os.kill(*supervisors(user), signal.SIGSTOP)  # it has stayed for the idle_timeout
    user("run", "--down", "--", "true", KEY="none")
    eventually(lambda: not supervisors(user))


def test_after_a_kill_one_wait_carries_on_every_job_that_needs_no_secret(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v4-8'")
    for flags in ((), ("-e", "HF_TOKEN=token"), ()):
        user("run", "-d", "--up", "--down", "--queue", *flags, "--", waits(tmp_path))
    eventually((tmp_path / "began").exists, 60)
    kill_supervisor(user)
    (tmp_path / "go").touch()
    assert "run: onepod wait 2" in user("wait", "3").stderr
    eventually(lambda: user.json("jobs")[0]["state"] == "succeeded")
    user("wait", "2", HF_TOKEN="token")
    eventually(lambda: not user.emulator.resources())


def test_a_down_holds_if_the_last_job_is_cancelled_before_it_has_seen_the_pod(user, tmp_path):
    step = f"[[setup.step]]\nrun = '{waits(tmp_path)}'"
    user.write("onepod.toml", f"[pod]\nname = 'pod'\ntype = 'v4-8'\n{step}")
    user("run", "-d", "--up", "--down", "--queue", "--", "true")
    eventually((tmp_path / "began").exists, 60)
    user("run", "-d", "--up", "--queue", "-e", "HF_TOKEN=token", "--", "true")
    kill_supervisor(user)  # job 2 then stays as it is until its own cancel
    (tmp_path / "go").touch()
    for job in "12":
        user("cancel", job)
    assert user.emulator.resources() == []


def test_cancelling_one_job_leaves_the_request_that_another_waits_on(user):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v5p-8'\nzones = ['us-east5-a']")
    user("emulator", "start")
    user("emulator", "fault", "stockout", "us-east5-a")
    user(*(run := ("run", "-d", "--up", "--queue", "--", "true")))
    eventually(lambda: [it.state for it in user.emulator.resources()] == ["WAITING_FOR_RESOURCES"])
    request = user.emulator.resources()
    user(*run)
    assert user.json("cancel", "2")["state"] == "cancelled"
    assert user.emulator.resources() == request
    assert user.json("cancel", "1")["state"] == "cancelled"
    assert user.emulator.resources() == []
