"""A command behaves the same when the fork server runs it."""

import fcntl
import os
import pty
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from onepod.base import CODE
from onepod.forkserver import peer_of
from tests.cli.test_commands import is_running
from tests.support.cli import User, emulated_user
from tests.support.forkserver import fork_servers, warm_up
from tests.support.programs import eventually
from tests.support.sshd import processes_with

WAIT = ("exec", "-w", "0", "--", "echo $$; exec sleep 600")


@pytest.fixture(scope="module")
def someone(tmp_path_factory):
    with emulated_user(tmp_path_factory.mktemp("user")) as user:
        user("up", "pod", "--type", "v4-16", "--no-setup")
        yield user
        left = fork_servers(user.env["ONEPOD_HOME"])
    eventually(lambda: not any(map(is_running, left)))


@pytest.fixture
def warm(someone):
    warm_up(
        someone.env["ONEPOD_HOME"], lambda: someone("exec", "--", "true", LANGCHAIN_KEY="hunter2")
    )
    return someone


def workers_of(user):
    outputs = {
        p: os.path.realpath(f"/proc/{p}/fd/1") for p in fork_servers(user.env["ONEPOD_HOME"])
    }
    return [pid for pid, path in outputs.items() if "pipe:" in path or "/pts/" in path]


def handed_over(user, **options):
    """WAIT's client, its process on the host, and its worker."""

    def start():
        client = user.start(*WAIT, **options)
        remote = int(client.stdout.readline())
        if workers := workers_of(user):
            [worker] = workers
            return client, remote, worker
        client.kill()  # the fork server took over a second to answer, so it ran by itself
        client.communicate()
        return None

    return eventually(start)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_each_command_has_its_own_input_folder_variables_and_exit_code(warm, tmp_path):
    other = User(tmp_path / "other", warm.env)
    other.write("onepod.toml", "[env]\nTOKEN = { from_env = true }\n")
    line = 'cat; basename "$PWD"; [ $TOKEN = swordfish ] && exit 7'
    done = other("exec", "-w", "0", "--", line, input=b"in ", code=7, TOKEN="swordfish")
    assert done.stdout == "in other\n"
    assert "TOKEN" in other("exec", "--", "true", code=2).stderr
    assert fork_servers(warm.env["ONEPOD_HOME"])
    with_token = processes_with("environ", "LANGCHAIN_KEY=hunter2", "TOKEN=swordfish")
    assert set(with_token).isdisjoint(fork_servers(warm.env["ONEPOD_HOME"]))
    assert Path(warm.env["ONEPOD_HOME"], "resident").stat().st_mode & 0o077 == 0


def test_neither_end_talks_to_another_users_process(monkeypatch):
    near, far = socket.socketpair()
    with near, far:
        assert peer_of(near) == os.getpid()
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(PermissionError):
            peer_of(near)


def test_ctrl_z_stops_the_command_and_a_killed_client_cancels_it(warm):
    client, remote, worker = handed_over(warm, preexec_fn=os.setpgrp)
    with client:
        client.send_signal(signal.SIGTSTP)
        eventually(lambda: state_of(worker) == state_of(client.pid) == "T")
        client.send_signal(signal.SIGCONT)
        eventually(lambda: state_of(worker) != "T")
        client.send_signal(signal.SIGTSTP)
        eventually(lambda: state_of(worker) == "T")
        client.kill()
    eventually(lambda: not is_running(worker) and not is_running(remote))


def test_a_command_outlives_the_fork_server_and_says_when_its_worker_is_killed(warm):
    client, _, worker = handed_over(warm)
    with client:
        forkserver = os.getsid(worker)
        os.kill(forkserver, signal.SIGSTOP)
        assert warm("exec", "-w", "0", "--", "echo still").stdout == "still\n"
        os.kill(forkserver, signal.SIGKILL)
        assert warm("exec", "-w", "0", "--", "echo still").stdout == "still\n"
        assert client.poll() is None
        os.kill(worker, signal.SIGKILL)
        assert client.wait() == 137
        assert b"was killed" in client.stderr.read()


def test_equal_lines_fold_on_the_terminal_of_the_client(warm):
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    user = User(warm.folder, {**warm.env, "TERM": "xterm"})

    def take_terminal():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    with user.start(
        "exec", "--", "echo hi; sleep 600", preexec_fn=take_terminal, **streams
    ) as client:
        shown = b""
        while shown.count(b"hi") < 2:
            shown += os.read(master, 1000)
        assert len(workers_of(warm)) == 1
        os.write(master, b"\3")
        assert client.wait() == 130
    os.close(master)
    os.close(slave)
    assert b"[0-1] hi" in shown


def test_a_run_has_every_edit_that_came_before_it_while_others_race_it(warm):
    for number in range(8):
        name = f"pkg{number % 2}/code"
        warm.write(name, f"{number}")
        with warm.start("run", "--", "cat", name) as client:
            for _ in range(20):
                warm.write("racing/new", os.urandom(8).hex()).rename(warm.folder / "racing/file")
                time.sleep(0.002)
            assert client.communicate()[0].split()[1::2] == [b"%d" % number] * 2
        warm("sync")
        assert (warm.work(1) / "racing/file").read_text() == (
            warm.folder / "racing/file"
        ).read_text()


def test_another_version_has_its_own_resident_which_an_upgrade_ends(warm, tmp_path):
    shutil.copytree(Path(CODE, "onepod"), tmp_path / "onepod")
    other = User(warm.folder, {**warm.env, "PYTHONPATH": str(tmp_path)})
    home = warm.env["ONEPOD_HOME"]

    def its_own():
        other("exec", "--", "true")
        return set(fork_servers(home)) & set(processes_with("environ", f"PYTHONPATH={tmp_path}"))

    old = eventually(its_own)
    source = tmp_path / "onepod/cli/common.py"
    source.write_text(source.read_text().replace("using the emulated", "upgraded"))
    assert "upgraded" in other("exec", "--", "true").stderr
    assert "upgraded" not in warm("exec", "--", "true").stderr
    eventually(lambda: not any(map(is_running, old)))


def test_a_client_loads_only_what_it_needs_to_hand_over():
    line = "import sys; had = {*sys.modules}; import onepod.__main__; print(*{*sys.modules} - had)"
    loaded = subprocess.check_output([sys.executable, "-c", line], text=True).split()
    assert {name for name in loaded if name not in (*sys.builtin_module_names, "_socket")} == {
        "onepod",
        "onepod.__main__",
        "onepod.forkserver",
    }
