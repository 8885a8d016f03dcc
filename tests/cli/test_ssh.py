"""The user's own ssh, scp, rsync and TensorBoard, on a pod that is reached through a tunnel."""

import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from onepod.link.client import Link
from tests.support.cli import emulated_user
from tests.support.programs import eventually, need

CONFIG = "[pod]\nname = 'pod'\ntype = 'v4-16'\ninternal_ips = true\nspot = true\n"
THEIRS = b'# caf\xe9\r\nInclude "%s"\nUser someone\nHost *\n  Port 9'
# Stands for TensorBoard: it serves the folder that it is given.
VIEWER = f"""\
#!{sys.executable}
import http.server as h, os, sys
flags = dict(flag.split("=", 1) for flag in sys.argv[1:])
os.chdir(flags["--logdir"])
h.HTTPServer((flags["--host"], int(flags["--port"])), h.SimpleHTTPRequestHandler).serve_forever()
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with emulated_user(folder := tmp_path_factory.mktemp("ssh") / "with space") as user:
        (folder / "home/.ssh").mkdir(parents=True)
        (folder / "home/tensorboard").write_text(VIEWER)
        (folder / "home/tensorboard").chmod(0o755)
        user.env.update(HOME=str(folder / "home"), PATH=f"{folder}/home:{user.env['PATH']}")
        user.write("onepod.toml", CONFIG)
        user("up")
        yield user


@pytest.fixture
def config(user, tmp_path):
    """A link to a file that is kept elsewhere."""
    (kept := tmp_path / "config").write_bytes(THEIRS % bytes(more := tmp_path / "more"))
    kept.chmod(0o640)
    (path := Path(user.env["HOME"], ".ssh/config")).symlink_to(kept)
    more.write_text("Host other POD-0\n  HostName 127.0.0.9\n")
    yield path
    path.unlink()


def tool(config, name, *words, code=0):
    """With none of onepod's variables, as an editor runs it."""
    flags = ["-e", f"ssh -F '{config}'"] if name == "rsync" else ["-F", config]
    argv, env = [need(name), *flags, *words], {"PATH": "/usr/bin:/bin", "HOME": config.parents[1]}
    done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def test_ssh_runs_a_command_on_one_host(user):
    done = user("ssh", "-w", "1", "--", "echo $HOME; cat; exit 7", input=b"piped", code=7)
    assert done.stdout == f"{user.work(1).parent}\npiped"
    assert user("ssh", "--", "echo", "a  $b").stdout == "a  $b\n"
    assert "one host" in user("ssh", "-w", "all", code=2).stderr


def test_the_users_config_keeps_every_byte_and_name(user, config):
    theirs = config.read_bytes()
    config.chmod(0o440)
    assert "Make this its first line: Include" in user("ssh-config", code=1).stderr
    config.chmod(0o640)
    for _ in range(2):
        assert "keeps them: pod-0\n" in user("ssh-config").stderr
    assert config.read_bytes().partition(b"\n\n")[2] == theirs
    assert config.is_symlink()
    assert config.stat().st_mode & 0o777 == 0o640
    assert "user someone\nhostname unknown\nport 9\n" in tool(config, "ssh", "-G", "unknown")
    assert "\nport 9\n" in tool(config, "ssh", "-G", "pod-0")


@pytest.mark.parametrize("flags", [[], ["--chips", "1", "-w", "1"]])
def test_tensorboard_gets_a_jobs_event_files_as_they_grow(user, flags, tmp_path):
    user("exec", "--", "echo old > tfevents.old; touch -d yesterday tfevents.old")
    write = 'mkdir -p tb; echo a > tb/tfevents.1; echo b > "$ONEPOD_OUTPUT"/tfevents.2; echo ready'
    go = tmp_path / "go"
    more = f"until [ -e '{go}' ]; do sleep 0.1; done"
    user("run", "-d", *flags, "--", f"{write}; {more}; echo c >> tb/tfevents.1")
    eventually(lambda: "ready" in user("logs", "-w", "0" if flags else "1").stdout)
    with user.start("tensorboard") as client:
        try:
            url = next(filter(None, (re.search(rb"http\S+", line) for line in client.stderr)))[0]

            def fetch(path):
                with urllib.request.urlopen(f"{url.decode()}worker-1/{path}") as reply:
                    return reply.read()

            assert (fetch("tb/tfevents.1"), fetch("tfevents.2")) == (b"a\n", b"b\n")
            assert b"old" not in fetch("")
            go.touch()
            eventually(lambda: fetch("tb/tfevents.1") == b"a\nc\n")
        finally:
            client.send_signal(signal.SIGINT)
    assert client.returncode == 0
    user("wait")


def test_tools_reach_hosts_by_name_also_after_a_recovery_elsewhere(user, config, tmp_path):
    user("ssh-config")
    (sent := tmp_path / "sent").write_text("words")
    tool(config, "scp", sent, "pod-1:by-scp")
    tool(config, "rsync", "pod-1:by-scp", tmp_path / "back")
    assert (tmp_path / "back").read_text() == "words"
    assert tool(config, "ssh", "pod", "echo $HOME") == f"{(old := user.work(0).parent)}\n"

    folder = Path(user.emulator.realm.pod_folder("pod"))
    before = {
        name: (folder / name).read_bytes() for name in ("pod.json", "route.json", "known_hosts")
    }
    user("run", "-d", "--recover", "--", "[ $ONEPOD_ATTEMPT = 2 ] || { echo ready; sleep 600; }")
    eventually(lambda: "ready" in user("logs").stdout)
    user("emulator", "fault", "preempt", "pod")
    user("wait")
    assert tool(config, "ssh", "pod", "echo $HOME") == f"{user.work(0).parent}\n" != f"{old}\n"
    Link(str(folder)).stop()
    for name, content in before.items():  # as if another machine had replaced the pod
        (folder / name).write_bytes(content)
    assert tool(config, "ssh", "pod-1", "echo $HOME") == f"{user.work(1).parent}\n"

    user("down", "pod", "--yes")
    assert "no pod named pod" in tool(config, "ssh", "pod", "true", code=255)
