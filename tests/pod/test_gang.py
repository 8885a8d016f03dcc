"""The hub starts a job while this machine may not be listening."""

import os

import pytest

from onepod.link.failures import Interrupted
from onepod.pod.gang import Gang
from tests.support.programs import eventually
from tests.support.sessions import is_alive, kill, until

pytest_plugins = ["tests.support.sessions"]


@pytest.fixture
def before_any_reply(monkeypatch):
    """Calls a function once, when a start has sent all that it has to and read nothing."""

    def arrange(action):
        def once(*_):
            monkeypatch.undo()
            action()

        monkeypatch.setattr(Gang, "_next_of_each", once)

    return arrange


def synced(rig):
    (rig.root / "data").write_bytes(b"old")
    rig.pod.sync()
    (rig.root / "data").write_bytes(b"new")


@pytest.mark.parametrize("sync", [False, True])
def test_ctrl_c_ends_a_job_that_the_hub_has_started(rig, before_any_reply, sync):
    def interrupt():
        rig.wait_for("pid")
        raise KeyboardInterrupt

    synced(rig)
    before_any_reply(interrupt)
    with pytest.raises(KeyboardInterrupt):
        rig.pod.run("echo $$ > p; mv p pid; exec sleep 100", sync=sync)
    assert not any(is_alive(int((work / "pid").read_text())) for work in rig.works)
    assert rig.pod.job().wait().state == "cancelled"


def test_ctrl_c_leaves_the_job_of_another_command_alone(ssh_rig, before_any_reply):
    def interrupt():
        raise KeyboardInterrupt

    theirs = ssh_rig.pod.run(until("go"))
    before_any_reply(interrupt)
    with pytest.raises(KeyboardInterrupt):
        ssh_rig.pod.run("true", sync=False)
    ssh_rig.touch("go")
    assert theirs.wait().state == "succeeded"


@pytest.mark.parametrize("ended", [False, True])
def test_a_job_runs_once_when_the_link_dies_before_any_reply(ssh_rig, before_any_reply, ended):
    def cut():
        ssh_rig.wait_for("ran")
        if ended:
            ssh_rig.touch("go")
            eventually(lambda: ssh_rig.pod.job().status().ended)
        kill(ssh_rig.link_pid())
        raise Interrupted("the link is gone")

    synced(ssh_rig)
    (ssh_rig.root / "more than a window").write_bytes(os.urandom(10_000_000))
    before_any_reply(cut)
    job = ssh_rig.pod.run(f"cat data >> ran; echo said; {until('go')}")
    ssh_rig.touch("go")
    heard = []
    assert job.wait(lambda worker, _, data: heard.append((worker, data))).state == "succeeded"
    assert sorted(heard) == [(worker, b"said\n") for worker in ssh_rig.workers]
    assert {(work / "ran").read_text() for work in ssh_rig.works} == {"new"}
    assert ssh_rig.pod.jobs()[-1].started == job.status().started


def test_no_host_starts_while_one_differs_from_the_project(ssh_rig):
    (ssh_rig.root / "code").write_text("ours")
    ssh_rig.pod.sync()
    (ssh_rig.works[2] / "code").unlink()
    assert ssh_rig.pod.run("cat code >> ran").wait().state == "succeeded"
    assert {(work / "ran").read_text() for work in ssh_rig.works} == {"ours"}
