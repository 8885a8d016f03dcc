"""[setup] image, with real Podman on emulated hosts."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.podman import STEP, podman_user
from tests.support.programs import eventually

POD = "[pod]\nname = 'pod'\ntype = 'v4-16'\nzones = 'us-central2-b'\ngrace = '3s'\n"
ENV = "[env]\nROOT_FILES = { from_env = true }\nTOKEN = { from_env = true }\nODD = '''a\n$b'''\n"
MOUNT = "[[mount]]\nsource = 'gs://corpus'\npath = '~/data'\nread_only = false\n"
IMAGE = f"{POD}{ENV}{MOUNT}[setup]\nimage = 'localhost/small'\n{STEP}"
SECRET = "hunter2-of-the-image"
DEAF = "trap '' TERM; echo ready; sleep 613"


@pytest.fixture(scope="module")
def boxed():
    with podman_user() as user:
        user.env["TOKEN"] = SECRET
        user.write("onepod.toml", IMAGE)
        user("up")
        yield user


def processes(user, pattern):
    """Those of the user's hosts whose arguments match."""
    found, home = [], f"HOME={user.folder.parent}/".encode()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            line, variables = ((folder / name).read_bytes() for name in ("cmdline", "environ"))
            if re.search(pattern.encode(), line) and home in variables:
                found.append(int(folder.name))
    return sorted(found)


@pytest.fixture
def user(boxed):
    """Every test has to leave no container."""
    yield boxed
    eventually(lambda: not processes(boxed, "onepod.agent.container"))
    assert not processes(boxed, "^sleep")
    argv = [boxed.program, "exec", "--", "podman ps -aq"]  # outside the project, so on the hosts
    assert subprocess.check_output(argv, cwd=boxed.folder.parent, env=boxed.env, input=b"") == b""


def started(user, *words):
    client = user.start(*words)
    assert b"ready" in client.stdout.readline()
    return client


def test_a_command_has_the_image_the_work_folder_its_variables_and_its_input(user):
    line = 'echo "$PATH $ONEPOD_WORKER $ODD ${#TOKEN} $TOKEN"; cat; touch made ~/data/x; exit 7'
    done = user("exec", "-w1", "--", line, input=b"piped\n", code=7)
    assert done.stdout == f"/image/bin 1 a\n$b {len(SECRET)} ***\npiped\n"
    [made] = user.folder.parent.glob("state/**/project/made")
    assert made.stat().st_uid == user.folder.stat().st_uid
    assert done.stderr == "onepod: using the emulated cloud\n"
    assert user("exec", "-w0", "--", "cat", "../data/x", "made", code=1).stderr.count("cat:") == 1


def test_a_job_sees_edits_and_its_secret_is_in_no_argument_and_no_file(user):
    user.write("words", "ready\n")
    with started(user, "run", "--", "cat words; sleep 613") as client:
        assert not processes(user, SECRET)
        eventually(lambda: user("stack").stdout.endswith("workers 0-1 are in sleep\n"))
        search = ["grep", "-rlsD", "skip", SECRET, user.env["ONEPOD_HOME"]]
        assert subprocess.run(search, capture_output=True).stdout == b""
        user("cancel")
        client.communicate()


def test_a_failed_peer_ends_a_container_that_ignores_sigterm(user):
    wait = "until [ -e $0 ]; do sleep 0.1; done; exit 3"
    line = f"if [ $ONEPOD_WORKER = 0 ]; then {wait}; fi; trap '' TERM; touch $0; sleep 613"
    user("run", "--", "bash", "-c", line, user.folder.parent / "deaf", code=3)


def test_ctrl_c_ends_a_command(user):
    with started(user, "exec", "-w0", "--", DEAF) as client:
        client.send_signal(signal.SIGINT)
        client.communicate()


@pytest.mark.parametrize("victim", ["jobs.job_monitor", "^podman.run", ".runner."])
def test_no_container_outlives_a_killed_process(user, victim):
    with started(user, "run", "--", DEAF) as client:
        assert b"ready" in client.stdout.readline()
        pids = processes(user, victim)
        assert pids
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        client.communicate()
    assert client.returncode


def test_a_shell_has_a_terminal(user):
    near, far = pty.openpty()
    termios.tcsetwinsize(near, (30, 100))
    seen = bytearray()

    def shows(text):
        eventually(lambda: seen.extend(_waiting(near)) or text in seen)

    with user.start("shell", stdin=far, stdout=far, stderr=far) as client:
        try:
            shows(b"~/project")
            os.write(near, b"bash -c 'echo $PATH; sleep 613'\n")
            shows(b"/image/bin")
            termios.tcsetwinsize(near, (31, 101))
            os.write(near, b"\x03")
            shows(b"^C")
            os.write(near, b"until [[ $(stty size) = 31* ]]; do sleep 0.1; done; exit 7\n")
            assert client.wait(20) == 7
        finally:
            client.kill()
            os.close(near), os.close(far)


def _waiting(terminal):
    return os.read(terminal, 4096) if select.select([terminal], [], [], 0)[0] else b""


def test_a_preempted_job_saves_its_state_and_goes_on_in_the_image(user):
    """The shell around the program ends at once, and the container must not end with it."""
    save = "sleep 1; echo saved $PATH; exit"
    user.write("train", f"trap '{save}' TERM; echo ready; sleep 613 & wait")
    line = "[ $ONEPOD_ATTEMPT = 1 ] && bash train; echo again $PATH"
    with started(user, "run", "--recover", "--", line) as client:
        assert b"ready" in client.stdout.readline()
        user("emulator", "fault", "preempt", "pod", "0")
        said, _ = client.communicate()
    assert client.returncode == 0
    assert (said.count(b"saved /image/bin"), said.count(b"again /image/bin")) == (2, 2)


def test_an_absent_image_is_named_with_the_fix(user):
    user.write("onepod.toml", IMAGE.replace("localhost/small", "127.0.0.1:9/absent"))
    try:
        assert "onepod setup" in user("exec", "-w0", "--", "true", code=125).stderr
        assert "127.0.0.1:9/absent is not on this host" in user("setup", code=1).stderr
    finally:
        user.write("onepod.toml", IMAGE)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[setup]\nimage = 'x'\npip = ['jax']", "Install that in the image"),
        ("[setup]\nimage = 'x'\n[[setup.repo]]\nurl = 'u'\neditable = true", "PYTHONPATH"),
        ("[setup]\nimage = '--rm x'", "cannot name an image"),
        ("provider = 'gke'\n[gke]\nimage = 'y'\n[setup]\nimage = 'x'", "under [gke]"),
    ],
)
def test_what_cannot_go_with_an_image_is_refused(offline, text, said):
    offline.write("onepod.toml", POD + text)
    assert said in offline("up", "--dry-run", code=2).stderr
