"""breakpoint(), `onepod debug` and --pdb, on one emulated pod of two hosts."""

import os
import pty
import select
import subprocess
import sys
import termios
import time

import pytest

from onepod.agent import hooks
from onepod.cli.debugger import route
from onepod.model.errors import UsageError
from onepod.model.pods import Host
from tests.support.cli import emulated_user
from tests.support.digits import BORROW
from tests.support.programs import eventually, need

CONFIG = "[pod]\nname = 'pod'\ntype = 'v4-16'\n[env]\nTOKEN = { from_env = true }\n"
CONFIG += f"[[setup.step]]\nrun = '{BORROW}'\n"
SECRET = "first line of the secret\nsecond \\ line of the secret"
LOOP = """\
import os
worker, token, run = int(os.environ["ONEPOD_WORKER"]), os.environ.pop("TOKEN", ""), "a name"
for step in range(2):
    breakpoint()
    print("step", step)
print("done")
"""
SAVES = """\
import signal
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
while not told:
    breakpoint()
print("saved")
"""
JAX = """\
import os, jax, numpy
jax.distributed.initialize(heartbeat_timeout_seconds=6)
add_up = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")
total = lambda: float(add_up(numpy.ones(4)).addressable_data(0).sum())
total()
if os.environ["ONEPOD_WORKER"] == "1":
    open("begun", "w").close()
    breakpoint()
print("total", total())
if os.environ["ONEPOD_WORKER"] == "1":
    raise ValueError("bad batch")
total()
"""
PLACES = {(0, "a"): "t.py:1", (1, "a"): "t.py:1", (2, "a"): "t.py:9"}
HOSTS = [Host(worker, 0, "") for worker in range(4)]


@pytest.mark.parametrize(
    ("line", "chosen", "sent"),
    [
        ("p x", {0}, "p x"),
        ("c", {0, 1, 2}, "c"),
        ("next", {0, 1}, "next"),
        ("until 7", {0, 1}, "until 7"),
        ("n + 1", {0}, "n + 1"),
        ("on = 1", {0}, "on = 1"),
        ("on all p x", {0, 1, 2}, "p x"),
        ("on 1-3", {1, 2}, None),
        ("on 0 c", {0}, "c"),
    ],
)
def test_a_line_goes_to_those_it_is_for(line, chosen, sent):
    assert route(line, PLACES, {0}, HOSTS) == (chosen, sent)


@pytest.mark.parametrize("line", ["on 3", "on 9 p x", "on 0.1", "on x"])
def test_a_host_that_is_not_stopped_cannot_be_chosen(line):
    with pytest.raises(UsageError):
        route(line, PLACES, {0}, HOSTS)


@pytest.mark.parametrize("python", ["this", "3.8"])
@pytest.mark.parametrize(
    ("variables", "has_agent", "said"),
    [
        ({}, False, "no debugger can attach here"),
        ({"ONEPOD_DEBUG_WAIT": "0"}, True, "no command for 0s"),
        ({"PYTHONBREAKPOINT": "0"}, True, ""),
        ({"PYTHONBREAKPOINT": "os.getpid"}, True, ""),
    ],
)
def test_a_breakpoint_that_cannot_wait_goes_on(tmp_path, python, variables, has_agent, said):
    hooks.arrange(env := {"ONEPOD_WORKER": "0", **variables}, str(tmp_path))
    for name in ("stop", "keeper.sock")[: 1 + has_agent]:
        (tmp_path / name).touch()
    script = f"import sys; assert 'pdb' not in sys.modules\n{LOOP}"
    argv = [sys.executable if python == "this" else need("python3.8"), "-c", script]
    done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
    assert done.stdout == "step 0\nstep 1\ndone\n"
    assert done.stderr.count(said) == 1


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with emulated_user(tmp_path_factory.mktemp("breakpoints")) as user:
        user.env["TOKEN"] = SECRET
        for name, text in (("onepod.toml", CONFIG), ("loop.py", LOOP), ("saves.py", SAVES)):
            user.write(name, text)
        user("up")
        yield user


@pytest.fixture
def user(shared):
    yield shared
    shared("cancel", "--now")


def stopped(user, *words, count=2):
    user("run", "-d", *words)
    eventually(lambda: user("logs").stderr.count("onepod: stopped at") == count, 120)


def debug(user, *lines, flags=()):
    return user("debug", *flags, input="".join(f"{line}\n" for line in lines).encode(), TOKEN="")


def test_one_prompt_serves_all_hosts_and_shows_no_secret(user):
    stopped(user, "--", "python loop.py")
    asked = ("p worker", "on all p step", "run", "p token", "pp token * 3", "print(token)", "n")
    done = debug(user, *asked, flags=["-w", "1"])
    assert "workers 0-1 stopped at loop.py:5" in done.stderr
    assert "(Pdb 1) p worker\n1\n(Pdb 1) on all p step\n--- 0-1 (2) ---\n0\n" in done.stdout
    assert "'a name'\n(Pdb 1) p token\n'***'\n" in done.stdout
    assert "secret" not in done.stdout
    assert "(Pdb 1) n\n--- 0-1 (2) ---\n> loop.py(3)" in done.stdout
    assert "stays stopped" in done.stderr
    assert "(Pdb 0) p step\n1\n" in debug(user, "c", "p step", "c").stdout
    user("wait")
    assert user("logs", "-w", "1").stdout == "step 0\nstep 1\ndone\n"
    assert "has ended" in user("debug", code=2).stderr


@pytest.mark.parametrize("flags", [["--chips", "1", "-w", "1"], ["--retries", "1"]])
def test_queued_and_supervised_jobs_stop_too_and_quit_cancels(user, flags):
    child = 'env -u TOKEN python loop.py "$TOKEN"; true'
    stopped(user, *flags, "--", child, count=1 if "--chips" in flags else 2)
    assert "\n'***'\n" in debug(user, "import sys", "sys.argv[1]", "q").stdout
    job = user.json("jobs")[-1]
    assert (job["state"], job["attempts"]) == ("cancelled", 1)


def test_a_cancelled_job_leaves_its_breakpoint_and_saves(user):
    stopped(user, "--grace", "1h", "--", "python saves.py")
    user("cancel")
    assert user("logs", "-w", "0").stdout == "saved\n"


def test_a_forgotten_breakpoint_waits_once(user):
    done = user("run", "--pdb", "-e", "ONEPOD_DEBUG_WAIT=0.3s", "--", "python loop.py")
    assert done.stderr.count("[1] onepod: stopped at loop.py:5. It goes on after 0.3s") == 1
    assert "[1] done" in done.stdout


def test_run_in_a_terminal_attaches_and_ctrl_c_there_ends_nothing(user):
    near, far = pty.openpty()
    modes, screen = termios.tcgetattr(far), bytearray()
    login = (
        "import os, sys; os.close(os.open(os.ttyname(0), 2)); os.execv(sys.argv[1], sys.argv[1:])"
    )
    argv = [sys.executable, "-c", login, user.program, "run", "--", "python loop.py"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    client = subprocess.Popen(
        argv, cwd=user.folder, env=user.env, start_new_session=True, **streams
    )

    def expect(text):
        while text not in screen:
            assert select.select([near], [], [], 60)[0], screen
            screen.extend(os.read(near, 4096))
        del screen[: screen.index(text) + len(text)]

    for keys, answer in ((b"", b"loop.py(5)"), (b"\x03", b"still stopped"), (b"6 * 7\n", b"42")):
        os.write(near, keys)
        expect(answer)
        expect(b"(Pdb 0) ")
    user("cancel")
    expect(b"was cancelled")
    assert client.wait() == 130
    assert termios.tcgetattr(far) == modes
    os.close(near), os.close(far)


def test_a_jax_job_outlasts_its_heartbeat_and_watchdog_and_then_stops_at_its_crash(user):
    user.write("train.py", JAX)
    alive = f"(until [ -e {user.work(1)}/begun ]; do echo; sleep 0.2; done) & python train.py"
    stopped(user, "--pdb", "--hang-timeout", "4s", "--", alive, count=1)
    time.sleep(9)
    done = debug(user, "c", "on")
    assert "worker 1 raised ValueError at train.py:11; worker 0 not stopped" in done.stderr
    assert "total 8.0" in user("logs", "-w", "0").stdout
    debug(user, "c")
    assert "worker 1 exited with 1" in user("wait", code=1).stderr
