"""Stacks, traces, the watchdog and bundles, on one emulated pod of two hosts."""

import gzip
import itertools
import json
import os
import re
import signal
import socket
import urllib.request
from contextlib import contextmanager

import pytest

import onepod
from onepod.cli import main
from onepod.cli.commands import jobs
from onepod.jobs.debug import stacks
from tests.support.cli import emulated_user
from tests.support.digits import BORROW, lend_py_spy
from tests.support.programs import eventually

CONFIG = f"[pod]\nname = 'pod'\ntype = 'v4-16'\n[[setup.step]]\nrun = '{BORROW}'\n"
DATA = """\
import os, time

def read_batch():
    if os.path.exists("stall"):
        time.sleep(600)
    return [1.0] * 4
"""
TRAIN = """\
import time, jax, numpy, data
jax.distributed.initialize()
add_up = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
while True:
    batch = numpy.array(data.read_batch())
    with jax.profiler.TraceAnnotation("one_step"):
        total = float(add_up(batch).addressable_data(0).sum())
    print("total", total)
    time.sleep(0.1)
"""
# Keeps the watchdog off until the test is ready for it, however slow the machine.
ALIVE = "(until [ -e begun ]; do echo alive; sleep 0.2; done) & python train.py"
PARENT = """\
import os, subprocess, sys, threading, time

def prefetch():
    time.sleep(600)

if sys.argv[1:]:
    print("ready"), time.sleep(600)
threading.Thread(target=prefetch, daemon=True).start()
subprocess.run([sys.executable, __file__, "child"])
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debug")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*lend_py_spy(folder / "wheels").popitem())
        with emulated_user(folder) as user:
            user.write("onepod.toml", CONFIG)
            user("up")
            yield user


@pytest.fixture
def user(shared, monkeypatch):
    for name in ("ONEPOD_HOME", "ONEPOD_EMULATE"):
        monkeypatch.setenv(name, shared.env[name])
    yield shared
    shared.write("onepod.toml", CONFIG)
    connect(shared).job().cancel()


def connect(user):
    return onepod.connect(folder=user.folder)


def started(user, command, word="ready", **options):
    job = connect(user).run(command, **options)
    eventually(lambda: all(word in job.output(worker) for worker in (0, 1)), seconds=120)
    return job


def fetch(url):
    with urllib.request.urlopen(url) as reply:
        data = reply.read()
    return json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


@contextmanager
def xprof_until(number, user, *flags):
    """XProf's address. The signal must then end both it and the command."""
    client = user.start("profile", *flags)
    try:
        said = b"".join(itertools.takewhile(lambda x: b"starting XProf" not in x, client.stderr))
        url = re.search(r"http://127.0.0.1:\d+/", client.stderr.readline().decode())
        assert url, said
        yield url[0]
    finally:
        client.send_signal(number)
        client.communicate()
    with pytest.raises(OSError, match="refused"):
        fetch(f"{url[0]}runs")
    assert client.returncode == 0


def test_a_jax_job_is_traced_and_then_stopped_where_its_data_loader_blocks(user, tmp_path):
    user.write("data.py", DATA)
    user.write("train.py", TRAIN)
    job = started(user, ALIVE, "total", hang_timeout=3, profile=True)

    with xprof_until(signal.SIGINT, user, "--seconds", "3", "--dest", tmp_path) as url:
        traces = sorted(tmp_path.glob("plugins/profile/*/*"))
        assert [path.name for path in traces] == ["worker-0.xplane.pb", "worker-1.xplane.pb"]
        assert all(b"one_step" in path.read_bytes() for path in traces)
        for worker, name in ((1, "stall"), (0, "begun"), (1, "begun")):
            (user.work(worker) / name).touch()
        [run] = fetch(f"{url}runs")
        hosts = fetch(f"{url}hosts?run={run}&tag=trace_viewer@")
        assert [host["hostname"] for host in hosts] == ["worker-0", "worker-1"]
        events = fetch(f"{url}data?run={run}&tag=trace_viewer@&host=worker-1")["traceEvents"]
        assert "one_step" in {event.get("name") for event in events}

    # With no link, nothing on this machine can be what stops it.
    job.on_hosts()[0].link.stop()
    home = user.emulator.host_home("pod", 0)
    eventually(lambda: list(home.glob(f".onepod/pods/*/jobs/{job.id}-1/verdict.json")), 60)
    said = user("wait", code=124).stderr
    where = "worker 0 is in <module> (train.py:7); worker 1 is in read_batch (data.py:5)"
    assert f"no output for 3s; {where}" in said
    assert f"onepod logs {job.id} -w 1" in said
    assert "onepod:   read_batch (data.py:5)\nonepod:   <module> (train.py:5)\n" in job.output(1)
    assert "sitecustomize" not in job.output(1)
    assert re.search(r"duty cycle: \d+%", job.output(1))
    assert (job.status().state, job.status().failed_worker) == ("timed_out", 1)


def test_xprof_ends_with_the_terminal(user, tmp_path):
    idle = "import time, jax; jax.distributed.initialize(); jax.devices(); print('ready')"
    started(user, ["python", "-c", f"{idle}; time.sleep(600)"], profile=True)
    with xprof_until(signal.SIGHUP, user, "--seconds", "0.1", "--dest", tmp_path) as url:
        assert len(fetch(f"{url}runs")) == 1


def test_stacks_cover_threads_children_and_other_programs(user):
    user.write("parent.py", PARENT)
    job = started(user, "[ $ONEPOD_WORKER = 0 ] || sleep 600 & python parent.py; true")
    groups = user.json("stack")["groups"]
    assert {"workers": [1], "frames": [{"function": "sleep", "file": "", "line": 0}]} in groups
    child = {"function": "<module>", "file": "parent.py", "line": 7}
    assert {"workers": [0, 1], "frames": [child]} in groups
    assert groups[-1]["frames"][0] == {"function": "prefetch", "file": "parent.py", "line": 4}
    assert len(groups) == 4
    assert user("stack").stdout.endswith("worker 1 is in <module> (parent.py:9) and sleep\n")
    assert any("libc" in f.file for group in job.stacks(native=True) for f in group.frames)
    home = user.emulator.host_home("pod", 1)
    assert list(home.glob(".onepod/tools/*/bin/py-spy"))
    assert not list(home.glob(".onepod/envs/*/bin/py-spy"))

    assert "onepod run --profile" in user("profile", code=1).stderr
    assert "listens on port 9" in user("profile", "--port", "9", code=1).stderr
    with pytest.raises(onepod.HostError, match="gave a trace"):
        job.profile(0.1)
    assert "from 0.1 to 600" in user("profile", "--seconds", "nan", code=2).stderr
    job.cancel()
    assert "has ended" in user("stack", code=2).stderr


# Assumes: A profiler server writes its trace under the `repository_root` of a `Profile` request.
# Source: XLA's `profiler_service.proto`; JAX on CPU, run.
def test_a_programs_own_profiler_server_is_used(user, tmp_path):
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        port = sock.getsockname()[1]
    user.write(
        "served.py",
        f"import time, jax\njax.profiler.start_server({port})\nwhile True:\n"
        "    with jax.profiler.TraceAnnotation('one_step'):\n"
        "        print('ready'), time.sleep(0.1)",
    )
    job = started(user, "[ $ONEPOD_WORKER = 0 ] && exec python served.py; echo ready")
    document = user.json("profile", "--seconds", "2.5", "--dest", tmp_path, "--port", port)
    assert document == {"id": job.id, "folder": str(tmp_path)}
    [trace] = tmp_path.glob("plugins/profile/*/worker-0.xplane.pb")
    assert b"one_step" in trace.read_bytes()


def test_one_host_that_prints_keeps_a_job_going(user):
    talk = "for n in $(seq 12); do [ $ONEPOD_WORKER = 1 ] && echo $n; sleep 0.25; done"
    user("run", "--hang-timeout", "2s", "--", talk)


def test_the_watchdog_outlives_the_agent_that_ran_it(user):
    job = started(
        user, "until [ -e quiet ]; do echo ready; sleep 0.1; done; sleep 600", hang_timeout=2
    )
    link = job.on_hosts()[0].link
    os.kill(link.ask("hello", {}, [0])[0]["pid"], signal.SIGKILL)
    link.stop()
    for worker in (0, 1):
        (user.work(worker) / "quiet").touch()
    home = user.emulator.host_home("pod", 1)
    eventually(lambda: list(home.glob(f".onepod/pods/*/jobs/{job.id}-1/verdict.json")), 60)
    assert job.wait().hang.endswith("workers 0-1 are in sleep")


def test_a_job_that_always_hangs_is_started_again_only_so_often(user):
    user.write("onepod.toml", CONFIG.replace("[[", "hang_timeout = '1.5s'\n[["))
    user("run", "--hang-timeout", "0", "--", "sleep 2.5")
    done = user("run", "--json", "--recover", "--retries", "1", "--", "sleep 600", code=124)
    job = json.loads(done.stdout)
    assert (job["attempts"], job["hang"]) == (5, "no output for 1.5s; workers 0-1 are in sleep")
    assert "attempt 4 hung" in done.stderr


def test_a_hang_is_a_tests_result(user):
    user.write("suite.toml", "[[test]]\nname = 't'\nhang_timeout = '0.3s'\nrun = 'sleep 600'\n")
    done = user("test", "suite.toml", "-p", "pod", code=1)
    assert "run hung: no output for 0.3s" in done.stdout + done.stderr


def test_a_silent_job_gets_a_hint_only_while_its_chips_are_idle(user, monkeypatch, capfd, tmp_path):
    job = started(user, "echo ready; sleep 600")
    eventually(lambda: "unknown" not in user("stack").stdout)
    with monkeypatch.context() as patch:
        patch.setattr(stacks, "LONG_SILENCE", 0.01)
        assert stacks.hint_if_stuck(job) == ""  # emulated chips are busy under any job
    user("emulator", "fault", "no-libtpu", "pod")
    assert stacks.hint_if_stuck(job) == ""
    job.cancel()
    monkeypatch.setattr(stacks, "LONG_SILENCE", 0.01)
    monkeypatch.setattr(jobs, "_SILENCE_CHECK_SECONDS", 0.05)
    monkeypatch.chdir(user.folder)
    hinted = tmp_path / "hinted"

    def hint_and_mark(job, hint_if_stuck=stacks.hint_if_stuck):
        if hint := hint_if_stuck(job):
            hinted.touch()
        return hint

    monkeypatch.setattr(stacks, "hint_if_stuck", hint_and_mark)
    line = f"until [ -e {hinted} ]; do sleep 0.05; done; sleep 1"
    assert main(["run", "--timeout", "60s", "--", line]) == 0
    user("emulator", "fault", "clear")
    assert capfd.readouterr().err.count(f"See where it is: onepod stack {job.id + 1}") == 1


def test_a_bundle_holds_the_job_and_no_secret(user, tmp_path, monkeypatch):
    secrets = {"MINE": "from-the-shell-1", "HOOK": "json://127.0.0.1:9/hook-2"}
    more = "[env]\nMINE = { from_env = true }\nWANDB_API_KEY = 'in-the-file-3'\nJAX_X = 'kept'\n"
    more += "[notify]\nurls = ['json://127.0.0.1:9/hook-4', { from_env = 'HOOK' }]  # note-5\n"
    user.write("onepod.toml", CONFIG + more)
    monkeypatch.setenv("MINE", secrets["MINE"])
    script = "echo $MINE $WANDB_API_KEY password=typed-6; echo ready; sleep 600"
    started(user, ["sh", "-c", script, "--hf-token", "flag-7"])
    user("doctor", "--bundle", path := tmp_path / "report.json", code=None, **secrets)
    text = path.read_text()
    assert not re.findall("shell-1|hook-2|file-3|hook-4|note-5|typed-6|flag-7", text)
    bundle = json.loads(text)
    assert (bundle["format"], bundle["versions"]["onepod"]) == (1, onepod.__version__)
    assert bundle["config"]["env"]["JAX_X"] == "kept"
    assert bundle["job"]["hosts"]["1"]["stdout"] == ["*** *** password=***", "ready"]
    assert bundle["job"]["stacks"][-1] == "workers 0-1 are in sleep"

    connect(user).job().cancel()
    user("doctor", "--bundle", path, code=None, **secrets)
    ended = json.loads(path.read_text())["job"]["hosts"]["0"]["exit.json"]
    assert ended["stop"] == {"state": "cancelled"}
    assert "not a bundle" in user("doctor", "--bundle", "onepod.toml", code=2, **secrets).stderr
