"""What a user sees of a job: causes that are not on stderr, and equal lines on a terminal."""

import fcntl
import os
import pty
import struct
import termios

import pytest

from onepod.jobs.hardware import judge
from onepod.model.jobs import JobStatus
from tests.support.cli import emulated_user
from tests.support.programs import eventually

CONFIG = "[pod]\nname = 'pod'\ntype = 'v4-16'\nbucket = 'gs://runs'\n"
CONFIG += "[env]\nKEY = { from_env = true }\n"
LOG = "$ONEPOD_HOST_ROOT/tmp/tpu_logs/tpu_driver"
HALT = "tpu_logs: E0102 a.cc:1] *** Halt is unexpected\n"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with emulated_user(tmp_path_factory.mktemp("causes")) as someone:
        someone.write("onepod.toml", CONFIG)
        someone.env["KEY"] = "hunter22"
        someone("up", "--no-setup")
        yield someone


def strike(user, fault, *flags):
    """Starts a job whose first attempt waits for the fault."""
    user("run", "-d", *flags, "--", "[ $ONEPOD_ATTEMPT = 2 ] || exec sleep 600")
    eventually(lambda: user("emulator", "fault", fault, "pod", "1", code=None).returncode == 0)


# Assumes: `journalctl --dmesg` works for the user or with `sudo -n`, and has a kill within 0.1 s.
# Source: none opened.
# Assumes: libtpu writes files to `/tmp/tpu_logs`, whose error lines start with `E` or `F` and the
# date. Source: Google's troubleshooting page for JAX; reports.
@pytest.mark.parametrize(
    ("fault", "code", "line", "finding"),
    [
        ("oom-kill", 137, "[1] kernel: Out of memory: Killed process", "host-oom"),
        ("segfault", 139, "[1] kernel: python3[", "native-crash"),
        ("halt-core", 134, "[1] tpu_logs: F", "core-halted"),
    ],
)
def test_the_summary_has_the_cause_and_none_of_an_earlier_job(user, fault, code, line, finding):
    strike(user, fault)
    said = user("wait", code=code).stderr
    assert line in said
    assert said.count("[1] ") == 1
    assert f"error: {finding} on worker 1" in said


def test_a_full_disk_is_named_even_if_the_program_could_not_say_so(user):
    user("emulator", "fault", "disk-full", "pod", "1")
    try:
        said = user("run", "--", "head -c 9000 /dev/zero >big 2>&-", code=1).stderr
        saving = user("run", "--", "python3", "-c", "open('big', 'w')", code=1).stderr
    finally:
        user("emulator", "fault", "clear")
    assert "[1] disk: no space left on device for ~ and /tmp" in said
    assert "error: disk-full on worker 1" in said
    assert "[1] OSError: [Errno 28] No space left on device: 'big'" in saving


def test_a_program_that_says_why_it_failed_is_believed(user):
    line = f"echo 'E0102 a.cc:1] noise' > {LOG}.1; echo Too many open files >&2; exit 1"
    assert "noise" not in user("run", "--", line, code=1).stderr


def test_an_attempt_that_is_retried_leaves_its_cause_in_the_log(user):
    strike(user, "segfault", "--retries", "1")
    assert user.json("wait")["attempts"] == 2
    assert "]: segfault at" in user("logs").stderr


def test_equal_lines_are_folded_on_a_terminal_and_nowhere_else(user):
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    user.env["TERM"] = "xterm"
    own = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0)}
    assert user.start("run", "--", "echo same", stdout=far, stderr=far, **own).wait() == 0
    screen = b""
    while b"succeeded" not in screen:
        screen += os.read(near, 4096)
    os.close(near)
    os.close(far)
    assert b"[0-1] same" in screen
    assert sorted(user("logs").stdout.splitlines()) == ["[0] same", "[1] same"]


def test_the_cause_outlives_the_pod_with_secrets_masked(user):
    line = f'mkfifo {LOG}.pipe; seq -f "E0102 %04g bad $KEY" 999 > {LOG}.2; exit 1'
    user("run", "--", line, code=1)
    user("down")
    said = user("wait", code=1).stderr
    assert "tpu_logs: E0102 0001 bad ***" in said
    assert "tpu_logs: E0102 0999 bad ***" in said
    assert (said.count("tpu_logs: "), "hunter22" in said) == (12, False)


@pytest.mark.parametrize(
    ("output", "causes", "code"),
    [
        ("Fatal Python error: Aborted", HALT, "core-halted"),
        ("Ran out of memory in memory space hbm", HALT, None),
        ("", f"{HALT}kernel: Out of memory: Killed process 7", None),
        ("", "kernel: python3[7]: segfault at 0", None),
    ],
)
def test_recovery_weighs_the_causes_as_it_does_last_output(output, causes, code):
    ended = JobStatus(1, "job", "failed", 134, 1, 0, "true", 0, last_output=output, causes=causes)
    fault = judge({0: {"count": 4, "absent": [], "held": False, "stuck": False}}, ended, True)
    assert (fault and fault.code) == code
