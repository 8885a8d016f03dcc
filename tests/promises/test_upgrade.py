"""Jobs that are running while onepod is upgraded carry on, and end as they were told to."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from onepod.link.client import Link
from tests.support import guard
from tests.support.cli import User
from tests.support.programs import REPO, eventually, need
from tests.support.sshd import sshd_hosts

RELEASE = "b782299f942b10ac98e134e2fa32d7f894249a21"


def install(site, commit=""):
    shutil.rmtree(site, ignore_errors=True)
    if not commit:
        shutil.copytree(REPO / "src", site, copy_function=shutil.copy)
        return
    site.mkdir()
    tar = subprocess.run([need("git"), "archive", f"{commit}:src"], cwd=REPO, capture_output=True)
    if tar.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the release is not in git")
    subprocess.run(["tar", "x"], input=tar.stdout, cwd=site, check=True)


@pytest.fixture
def machines(tmp_path):
    need("sshd")
    with sshd_hosts(tmp_path / "hosts", 2, env=guard.SWITCHES) as started:
        yield started


@pytest.fixture
def owner(tmp_path):
    state = tmp_path / "state"
    env = {**os.environ, "ONEPOD_HOME": str(state), "PYTHONPATH": str(tmp_path / "site")}
    yield User(tmp_path / "project", env)
    Link(str(state / "real/pods/lab")).stop()


@pytest.mark.parametrize("before", [RELEASE, ""], ids=["from the release", "from now on"])
def test_a_supervised_job_is_retried_and_cleared_up_after_an_upgrade(
    owner, machines, tmp_path, before
):
    install(tmp_path / "site", before)
    owner("adopt", "lab", "--hosts", "host0,host1", "--ssh-config", machines.config)
    line = f"echo $ONEPOD_ATTEMPT; until [ -e {tmp_path}/go ]; do sleep 0.1; done; "
    owner("run", "-d", "--down", "--retries", "1", "--", line + "[ $ONEPOD_ATTEMPT = 2 ]")
    eventually(lambda: owner("logs", "-w", "1").stdout == "1\n")
    install(tmp_path / "site")
    assert owner.json("jobs")[0]["state"] == "running"
    assert owner("exec", "-w", "1", "--", "echo new").stdout == "new\n"
    (tmp_path / "go").touch()
    job = owner.json("wait")
    assert (job["state"], job["attempts"]) == ("succeeded", 2)
    assert owner("logs", "-w", "1").stdout == "1\n2\n"
    assert not Path(machines.hosts[1].home, ".onepod").exists()


def test_a_program_that_speaks_another_protocol_is_told_so(user):
    user("up", "pod", "--type", "v4-8", "--no-setup")
    link = Link(user.emulator.realm.pod_folder("pod"))
    with link.call("hello", {}, [0], protocol=0) as call:
        assert [reply.error for reply in call] == ["upgraded"]
