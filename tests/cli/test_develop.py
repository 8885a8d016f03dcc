"""shell, forward, exec -b and --watch."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import threading
from functools import partial

import pytest

from tests.support.cli import ONEPOD
from tests.support.library import git
from tests.support.programs import eventually, need


class Screen:
    """A real terminal, in which the user has a shell."""

    def __init__(self, user):
        self._tmux = [need("tmux"), "-L", f"test-{os.urandom(4).hex()}", "-f", os.devnull]
        self._options = {"env": {**user.env, "SHELL": "/bin/bash"}, "cwd": user.folder}
        self.tmux("new-session", "-d", "-x", "160", "-y", "48", "sh")

    def tmux(self, *words):
        return subprocess.check_output([*self._tmux, *words], text=True, **self._options)

    def type(self, line):
        self.tmux("send-keys", line, "Enter")

    def shows(self, *texts):
        eventually(lambda: all(text in self.tmux("capture-pane", "-p") for text in texts), 40)


@pytest.fixture
def screen(onepod):
    terminal = Screen(onepod)
    yield terminal
    terminal.tmux("kill-server")


@contextlib.contextmanager
def running(user, *words):
    """Runs until Ctrl-C. Gives a function that waits for a text in its output, and returns all."""
    log = user.folder.parent / "log"
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's & ignores it
    with (
        open(log, "wb") as file,
        user.start(*words, stdout=file, stderr=file, preexec_fn=heed) as process,
    ):
        try:
            yield lambda text: eventually(lambda: text in (said := log.read_text()) and said, 40)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130, log.read_text()
    assert "Traceback" not in log.read_text()


def test_a_shell_has_a_real_terminal(screen):
    screen.type(f"{shlex.quote(ONEPOD)} shell -w 2; echo ended $?")
    screen.shows("-w-2:~/project")
    screen.type("echo on $ONEPOD_WORKER; stty size; sh -c 'echo asleep $((1+1)); sleep 600'")
    screen.shows("on 2", "48 160", "asleep 2")
    screen.tmux("send-keys", "C-c")
    screen.tmux("resize-window", "-x", "100", "-y", "30")
    screen.type("until stty size | grep 100; do sleep 0.1; done; exit 7")
    screen.shows("30 100", "ended 7")


def test_one_keyboard_types_on_all_hosts(screen):
    screen.type(f"{shlex.quote(ONEPOD)} shell --all; echo ended $?")
    screen.shows(*(f"-w-{worker}:~/project" for worker in range(4)), "worker 3")
    screen.type("echo got $((ONEPOD_WORKER + 10))")
    screen.shows("got 10", "got 11", "got 12", "got 13")
    screen.type("exit")
    screen.shows("ended 0")


def test_a_script_piped_to_shell_runs_without_a_terminal(onepod):
    assert onepod("shell", "-w1", input=b"echo $ONEPOD_WORKER; exit 3", code=3).stdout == "1\n"


def test_equal_output_is_folded_and_piped_input_reaches_every_host(onepod):
    line = "case $ONEPOD_WORKER in 1) echo odd;; 2) ;; *) cat;; esac"
    assert onepod("exec", "-b", "--", line, input=b"same").stdout == (
        "--- 0,3 (2) ---\nsame\n--- 1 (1) ---\nodd\n--- 2 (1) ---\n(no output)\n"
    )


def test_a_forwarded_port_carries_bytes_both_ways_on_loopback_only(onepod):
    payload = os.urandom(6 << 20)  # more than a window

    def reverse(server):
        with server.accept()[0] as peer, peer.makefile("rb") as stream:
            peer.sendall(stream.read()[::-1])

    server = socket.create_server(("127.0.0.1", 0))
    remote = server.getsockname()[1]
    with server, running(onepod, "forward", remote, "-w", "3") as said:
        local = int(said("Ctrl-C").partition("127.0.0.1:")[2].split()[0])
        threading.Thread(target=reverse, args=[server], daemon=True).start()
        with socket.create_connection(("127.0.0.1", local)) as sock:
            sock.sendall(payload)
            sock.shutdown(socket.SHUT_WR)
            assert sock.makefile("rb").read() == payload[::-1]
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", local))
        assert "it is in use" in onepod("forward", f"{local}:{remote}", code=1).stderr
        server.close()
        with socket.create_connection(("127.0.0.1", local)):
            said(f"worker 3: nothing listens on port {remote}")
    assert "is not a port" in onepod("forward", "0.0.0.0:80:80", code=2).stderr


def test_watch_follows_atomic_saves_and_a_large_checkout(onepod):
    def held():
        return {path.name for path in onepod.work(3).glob("many/*/*")}

    git(onepod.folder, "init", "-b", "small")
    git(onepod.folder, "commit", "--allow-empty", "-m", "small")
    git(onepod.folder, "checkout", "-b", "large")
    names = {onepod.write(f"many/{n % 40}/{n}.txt", str(n)).name for n in range(2000)}
    git(onepod.folder, "add", "many")
    git(onepod.folder, "commit", "-m", "large")
    git(onepod.folder, "checkout", "small")
    onepod.write("saved.txt", "old")
    with running(onepod, "sync", "--watch") as said:
        said("Watching")
        onepod.write("saved.txt.tmp", "new").rename(onepod.folder / "saved.txt")
        eventually(lambda: (onepod.work(3) / "saved.txt").read_text() == "new")
        git(onepod.folder, "checkout", "large")
        said("2,000 files sent")
        assert held() == names
        git(onepod.folder, "checkout", "small")
        said("2,000 deleted")
        assert held() == set()


def test_run_watch_restarts_a_job_that_runs_and_one_that_has_failed(onepod):
    onepod.write("job.sh", "echo first; exec sleep 600")
    with running(onepod, "run", "--watch", "--", "sh job.sh") as said:
        said("[3] first")
        onepod.write("job.sh", "exit 9")
        said("exited with 9")
        said("Waiting for a change")
        onepod.write("job.sh", "echo third; exec sleep 600")
        said("[3] third")
    assert [job["state"] for job in onepod.json("jobs")] == ["cancelled", "failed", "cancelled"]
