"""The supervisor's last step, taken by hand on a pod that is there."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from onepod.base import disk
from onepod.jobs.supervised import launch
from onepod.jobs.supervised.steps import Supervisor
from onepod.lifecycle import create as lifecycle
from onepod.model.errors import CloudError
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.store import connections, journal
from onepod.store.pods import load_pod
from tests.support.cli import emulated_user


@pytest.fixture
def user(tmp_path):
    with emulated_user(tmp_path) as someone:
        someone("up", "pod", "--type", "v4-8", "--no-setup")
        yield someone


@pytest.fixture
def log(user):
    """The journal of a `run --down` that no supervisor has touched."""
    realm, wishes = user.emulator.realm, launch.Wishes("true", down=True)
    order, _ = launch._order(realm, Project(str(user.folder)), load_pod(realm, "pod").spec, wishes)
    folder = os.path.join(journal.runs_folder(realm, "pod"), "1")
    os.makedirs(os.path.join(folder, "code", order["work"]))
    journal.write_new(folder, {**order, "id": 1})
    return journal.Journal(folder)


def test_down_holds_for_a_job_that_is_cancelled_before_its_first_step(user, log):
    user("cancel")
    assert user.emulator.resources() == []


def test_files_are_saved_though_the_cloud_fails_as_the_job_ends(user, log, monkeypatch):
    user("exec", "--", "echo 42 > result")
    realm, describe, faults = user.emulator.realm, lifecycle.describe, [CloudError("no answer")]
    info = connections.recall(realm, "pod")

    def failing(*arguments):
        if faults:
            raise faults.pop()
        return describe(*arguments)

    monkeypatch.setattr(lifecycle, "describe", failing)
    result = {"state": "succeeded", "exit_code": 0, "ended": time.time()}
    log.advance("finish", uid=info.uid, place=info.place, result=result)
    supervisor = Supervisor(realm, log)
    while log.phase != "done":
        supervisor.step()
    supervisor.close()
    assert [path.read_text() for path in Path(log.folder).rglob("result")] == ["42\n"]
    assert user.emulator.resources() == []


def test_down_ends_a_supervisor_that_is_stuck(user, log, monkeypatch):
    with disk.lock(log.stem + ".lock") as lock:
        stuck = subprocess.Popen(["sleep", "600"], stdin=lock)
        lock.write(b"%d\n" % stuck.pid)
    monkeypatch.setattr(journal, "_STOPPING_SECONDS", 0)
    assert lifecycle.take_down(user.emulator.realm, "pod", Progress())
    assert (stuck.wait(), user.emulator.resources()) == (-9, [])
    assert user.json("jobs")[0]["state"] == "cancelled"
