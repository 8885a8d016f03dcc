import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from onepod.model.errors import BusyError, HostError, NotFoundError
from onepod.model.jobs import default_name
from onepod.model.project import EnvVar
from tests.support.programs import eventually
from tests.support.sessions import is_alive, kill, parent_and_state, until

pytest_plugins = ["tests.support.sessions"]

# An orphan in a session of its own, with no environment, that ignores SIGTERM.
STUBBORN = (
    """(setsid env -i /bin/sh -c 'trap "" TERM; echo $$ > p; mv p pid; exec sleep 100' &); """
    + until("pid")
)
FAILS_ON_1 = (
    f"echo $$ > p; mv p pid; [ $ONEPOD_WORKER = 1 ] || exec sleep 100; {until('go')}; "
    "echo it broke >&2; exit 3"
)


def survivors(rig):
    pids = [int(path.read_text()) for work in rig.works if (path := work / "pid").exists()]
    return list(filter(is_alive, pids))


def test_a_job_runs_the_synced_project_and_keeps_its_output(rig):
    (rig.root / "train.sh").write_text(
        r"printf '\377\r%s' $ONEPOD_WORKER; echo $ONEPOD_JOB >&2; test -d $ONEPOD_OUTPUT"
    )
    job = rig.pod.run(["sh", "train.sh"])
    output = {}
    status = job.wait(lambda w, s, data: output.setdefault((w, s), bytearray()).extend(data))
    assert (status.name, status.state, status.exit_code) == ("train", "succeeded", 0)
    for worker in rig.workers:
        assert output[worker, 1] == b"\xff\r%d" % worker
        assert output[worker, 2] == b"%d\n" % job.id
    assert "\ufffd\r1" in rig.pod.job("train").output(1)
    assert rig.pod.jobs()[-1] == status
    assert job.cancel().state == "succeeded"
    with pytest.raises(NotFoundError):
        rig.pod.job("trian")


def test_one_failure_stops_the_others_and_is_the_one_reported(rig):
    job = rig.pod.run(FAILS_ON_1)
    rig.wait_for("pid")
    rig.touch("go")
    status = job.wait()
    assert (status.state, status.exit_code, status.failed_worker) == ("failed", 3, 1)
    assert (status.last_output, status.stopped) == ("it broke\n", len(rig.workers) - 1)
    assert not survivors(rig)


def test_a_host_that_ends_well_stops_no_other(ssh_rig):
    job = ssh_rig.pod.run(f"[ $ONEPOD_WORKER = 0 ] || {until('go')}")
    ssh_rig.link.ask("job.follow", {"key": f"{job.id}-1", "output": [], "wait": True}, [0])
    assert job.status().state == "running"
    ssh_rig.touch("go")
    assert job.wait().state == "succeeded"


def test_a_normal_end_leaves_no_process(rig):
    assert rig.pod.run(STUBBORN).wait().state == "succeeded"
    assert not survivors(rig)


def test_cancel_leaves_no_process(rig):
    rig.pod.run(f"{STUBBORN}; sleep 100", grace=0.2)
    rig.wait_for("pid")
    status = rig.pod.job().cancel()
    assert (status.state, status.exit_code) == ("cancelled", 130)
    assert not survivors(rig)


def test_a_timeout_leaves_no_process(ssh_rig):
    status = ssh_rig.pod.run(f"{STUBBORN}; sleep 100", timeout=0.5, grace=0.2).wait()
    assert (status.state, status.exit_code) == ("timed_out", 124)
    assert not survivors(ssh_rig)


def test_a_killed_job_monitor_loses_the_job_and_leaves_no_process(ssh_rig):
    job = ssh_rig.pod.run(FAILS_ON_1)
    ssh_rig.wait_for("pid")
    kill(parent_and_state(int((ssh_rig.works[2] / "pid").read_text()))[0])
    status = job.wait()
    assert (status.state, status.failed_worker) == ("lost", 2)
    assert not survivors(ssh_rig)


def test_a_second_job_is_refused_with_the_name_of_the_first(rig):
    first = rig.pod.run("sleep 100", name="long-run")
    with pytest.raises(BusyError, match=rf"job {first.id} \(long-run\) is running"):
        rig.pod.run("true", sync=False)
    assert first.cancel().state == "cancelled"
    assert rig.pod.run("true").wait().id == first.id + 1


def test_of_two_starts_at_once_exactly_one_runs(ssh_rig):
    with ThreadPoolExecutor() as pool:
        starts = [
            pool.submit(ssh_rig.pod.run, f"echo {n} >> ran; {until('go')}", sync=False)
            for n in range(2)
        ]
    [winner] = [n for n, start in enumerate(starts) if not start.exception()]
    assert isinstance(starts[1 - winner].exception(), BusyError)
    ssh_rig.touch("go")
    assert starts[winner].result().wait().state == "succeeded"
    assert {(work / "ran").read_text() for work in ssh_rig.works} == {f"{winner}\n"}


@pytest.mark.parametrize("without_hub_agent", [False, True])
def test_a_detached_job_is_guarded_with_this_machine_gone(ssh_rig, without_hub_agent):
    job = ssh_rig.pod.run(FAILS_ON_1)
    ssh_rig.wait_for("pid")
    hub = ssh_rig.agent_pid(0)
    ssh_rig.link.stop()
    if without_hub_agent:
        kill(hub)
    ssh_rig.touch("go")
    eventually(lambda: not survivors(ssh_rig))
    assert job.wait().failed_worker == 1


def test_a_start_that_fails_on_one_host_leaves_the_job_running_on_none(new_rig):
    new_rig.enrol()
    (new_rig.homes[1] / "onepod-output").write_text("in the way")
    with pytest.raises(HostError, match=r"worker 1: .*onepod-output"):
        new_rig.pod.run("sleep 100")
    new_rig.link.ask("job.free", {}, new_rig.workers)
    assert [(job.state, job.failed_worker) for job in new_rig.pod.jobs()] == [("lost", 1)]


def test_a_secret_is_masked_and_on_no_disk(rig, monkeypatch):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("TOKEN", secret)
    pod = rig.pod_with(env=(EnvVar("TOKEN", None),))
    job = pod.run("printf ${TOKEN:0:9}; sleep 0.1; echo ${TOKEN:9} ${#TOKEN}")
    job.wait()
    assert job.output(1) == "*** 24\n"
    for top in (rig.session.realm.folder, *rig.homes):
        for folder, _, names in os.walk(top):
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                    assert secret.encode() not in file.read(), path


def test_a_missing_program_fails_as_in_a_shell(rig):
    status = rig.pod.run(["no-such-program"]).wait()
    assert (status.exit_code, status.last_output) == (127, "no-such-program: command not found\n")


@pytest.mark.parametrize(
    ("command", "name"),
    [("python -u a/train.py -m 9", "train"), ("python -m lib.fit", "lib.fit"), (["/bin/ls"], "ls")],
)
def test_a_job_is_named_after_what_it_runs(command, name):
    assert default_name(command) == name
