"""Hosts on which py-spy is not allowed, or not to be had."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from onepod.agent.debug import spy
from tests.support.programs import need

# As under ptrace_scope = 1, which the tests cannot set: only root may read another's memory.
GUARDED = '[ "$AS_ROOT" ] && exec {} "$@"; echo "Permission Denied: Try running again" >&2; exit 1'
SLEEPER = """
import ctypes, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)  # PR_SET_PTRACER: the test's sudo
def nap(): print(flush=True), time.sleep(60)
nap()
"""


@pytest.fixture
def look(tmp_path):
    """The innermost function of a sleeping Python, and the trouble, given the host's programs."""

    def look(programs):
        for name, text in {"uv": "echo no index >&2; exit 2", **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "timeout").symlink_to(need("timeout"))
        login = SimpleNamespace(variables={"PATH": str(tmp_path)})
        host = SimpleNamespace(home=str(tmp_path), profiles=SimpleNamespace(login=lambda: login))
        [stack], trouble = spy.stacks_of(host, [process.pid], native=False)
        return stack["frames"][0]["function"], trouble

    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield look
        process.kill()


# Assumes: A host that forbids ptrace between siblings gives its user `sudo` with no password.
# Source: Not verified. Set-up's `apt` needs the same.
def test_a_denied_py_spy_is_run_through_sudo(look):
    sudo = '[ "$1" = -n ] && shift && AS_ROOT=1 exec "$@"'
    assert look({"py-spy": GUARDED.format(need("py-spy")), "sudo": sudo}) == ("nap", "")


def test_without_sudo_the_process_is_named_with_the_reason(look):
    sudo = "echo sudo: a password is required >&2; exit 1"
    function, trouble = look({"py-spy": GUARDED.format(need("py-spy")), "sudo": sudo})
    assert function.startswith("python")
    assert "a password is required" in trouble
    assert "ptrace_scope" in trouble


def test_without_an_index_the_process_is_named_with_the_reason(look):
    function, trouble = look({})
    assert function.startswith("python")
    assert "py-spy could not be installed (no index)" in trouble
