"""The hub starts a job while this machine may not be listening."""

import os
from pathlib import Path

import pytest

from onepod.hosts.sync.send import Sync
from onepod.jobs.gang.start import Start
from onepod.link import client
from onepod.link.failures import Interrupted, Unreached
from onepod.model.errors import LinkError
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

        monkeypatch.setattr(Start, "_next_of_each", once)

    return arrange


def synced(rig):
    (rig.root / "data").write_bytes(b"old")
    rig.pod.sync()
    (rig.root / "data").write_bytes(b"new")


@pytest.mark.parametrize(
    ("sync", "error"), [(False, KeyboardInterrupt), (True, KeyboardInterrupt), (True, OSError)]
)
def test_a_start_that_raises_ends_the_job_that_the_hub_began(rig, before_any_reply, sync, error):
    def interrupt():
        rig.wait_for("pid")
        raise error

    synced(rig)
    before_any_reply(interrupt)
    with pytest.raises(error):
        rig.pod.run("echo $$ > p; mv p pid; exec sleep 100", sync=sync)
    assert not any(is_alive(int((work / "pid").read_text())) for work in rig.works)
    assert rig.pod.job().wait().state == "cancelled"
    assert not rig.notes


def test_a_job_that_cannot_be_withdrawn_is_mentioned_and_not_begun_again(new_rig, before_any_reply):
    def cut():
        new_rig.wait_for("ran")
        for server in new_rig.servers:
            server.stop()
        raise Interrupted("the network is gone")

    new_rig.enrol()
    before_any_reply(cut)
    with pytest.raises(LinkError, match="could not reach") as raised:
        new_rig.pod.run("touch ran; exec sleep 100", sync=False)
    assert not isinstance(raised.value, Unreached)
    assert new_rig.notes == ["The job may have started. Look with: onepod jobs"]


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
            ssh_rig.pod.run("true", sync=False).wait()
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
    assert ssh_rig.pod.job(job.id).status().started == job.status().started


def test_no_host_starts_while_one_differs_from_the_project(ssh_rig):
    (ssh_rig.root / "code").write_text("ours")
    ssh_rig.pod.sync()
    (ssh_rig.works[2] / "code").unlink()
    assert ssh_rig.pod.run("cat code >> ran").wait().state == "succeeded"
    assert {(work / "ran").read_text() for work in ssh_rig.works} == {"ours"}


def test_old_code_never_runs_when_the_mending_of_a_host_is_interrupted(ssh_rig, monkeypatch):
    synced(ssh_rig)
    for index in Path(ssh_rig.link.folder).glob("sync-*.index"):
        index.unlink()
    faults, manifests = [Interrupted("lost")] * 5, Sync._manifests  # one more than its repeats

    def failing(*args):
        if faults:
            raise faults.pop()
        return manifests(*args)

    monkeypatch.setattr(client, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(Sync, "_manifests", failing)
    ssh_rig.pod.run("cat data > ran").wait()
    assert {(work / "ran").read_text() for work in ssh_rig.works} == {"new"}
    assert not faults
