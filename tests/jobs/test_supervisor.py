"""One process sees to all of a pod's supervised jobs, and to its idle_timeout."""

import os
import signal
from pathlib import Path

from tests.support.programs import eventually
from tests.support.sshd import processes_with


def supervisors(user):
    own = set(processes_with("cmdline", user.emulator.realm.home))
    return [*own.intersection(processes_with("cmdline", "onepod.jobs.supervised.process"))]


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
