"""The supervisor's last step, taken by hand on a pod that is there."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from onepod.base import disk
from onepod.jobs import recovery
from onepod.jobs.supervised import launch
from onepod.jobs.supervised.direct_row import DirectRow
from onepod.jobs.supervised.handover import Handover
from onepod.lifecycle.delete import take_down
from onepod.model.errors import CloudError
from onepod.model.jobs import JobSpec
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
    realm = user.emulator.realm
    spec = JobSpec("true", down=True, pod=load_pod(realm, "pod").spec)
    order, _ = launch.order_for(realm, Project(str(user.folder)), spec)
    folder = os.path.join(realm.runs_folder("pod"), "1")
    os.makedirs(os.path.join(folder, "code", order.work))
    journal.write(folder, order._replace(id=1), journal.State())
    return journal.Journal(folder)


def test_down_holds_for_a_job_that_is_cancelled_before_its_first_step(user, log):
    user("cancel")
    assert user.emulator.resources() == []


def test_files_are_saved_though_the_cloud_fails_as_the_job_ends(user, log, monkeypatch):
    user("exec", "--", "echo 42 > result")
    realm, describe, faults = user.emulator.realm, recovery.describe, [CloudError("no answer")]
    info = connections.recall(realm, "pod")

    def failing(*arguments):
        if faults:
            raise faults.pop()
        return describe(*arguments)

    monkeypatch.setattr(recovery, "describe", failing)
    result = log.order.status(1)._replace(state="succeeded", exit_code=0, ended=time.time())
    log.save(journal.State("finish", uid=info.uid, place=info.place, result=result))
    row = DirectRow(realm, log, Handover(log.folder, -1, {}))
    while log.state.phase != "done":
        row.step()
    row.close()
    assert [path.read_text() for path in Path(log.folder).rglob("result")] == ["42\n"]
    assert user.emulator.resources() == []


def test_down_ends_a_supervisor_that_is_stuck(user, log, monkeypatch):
    with disk.lock(log.stem + ".lock") as lock:
        stuck = subprocess.Popen(["sleep", "600"], stdin=lock)
        lock.write(b"%d\n" % stuck.pid)
    monkeypatch.setattr(journal, "_STOPPING_SECONDS", 0)
    assert take_down(user.emulator.realm, "pod", Progress())
    assert (stuck.wait(), user.emulator.resources()) == (-9, [])
    assert user.json("jobs")[0]["state"] == "cancelled"
