"""`onepod python`, on emulated hosts."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

from onepod.protocol.kernel import plain
from tests.kernel.conftest import SECRET
from tests.support.programs import eventually

WORKER = "import os, time; me = int(os.environ['ONEPOD_WORKER'])\n"


def python(user, text, *flags, **options):
    return user("python", *flags, "-c", WORKER + text, **options)


def started(user, text):
    """A cell that has printed its first line."""
    process = user.start("python", "-c", f"{WORKER}print('begun')\n{text}")
    assert process.stdout.readline() == b"[0-1] begun\n"
    return process


def test_state_stays_and_equal_output_is_shown_once(live):
    python(live, "x = 20")
    done = python(live, "print('me', me); os.system('echo same'); x + 1")
    assert done.stdout == "[0] me 0\n[1] me 1\n[0-1] same\n[0-1] 21\n"
    assert live("python", input=b"\xef\xbb\xbf%%on 1\r\nprint(me)\r\n").stdout == "1\n"
    assert "Return the number of items" in live("python", "-c", "len?").stdout
    assert python(live, "print(input('? '))", input=b"yes\n").stdout == "? [0-1] yes\n"
    assert "EOFError" in python(live, "input()", code=1).stderr
    assert "python --stop" in python(live, "exit()", code=1).stderr
    assert "exit" not in python(live, "raise SystemExit(0)").stderr
    assert "SystemExit: 3" in python(live, "raise SystemExit(3)", code=1).stderr
    assert "no worker 7" in live("python", "-c", "%%on 7\n1", code=2).stderr
    stepped = python(live, "def f(y):\n breakpoint()\n return y\nf(5)", input=b"p y + me\nc\n")
    assert re.search(r"\[0\] 5\n\[1\] 6\n.*\[0-1\] 5\n", stepped.stdout, re.S)


def test_it_is_a_job_that_holds_the_chips_and_masks_secrets(live):
    token = "os.environ['HF_TOKEN']"
    shown = python(live, f"print({token}); display({token}); {token}").stdout
    failure = python(live, f"raise KeyError({token})", code=1).stderr
    assert (shown.count("***"), "On workers 0-1:\n" in failure) == (3, True)
    logs = live("logs", "-w", "1")
    assert ("'***'\n" in logs.stdout, "KeyError: '***'" in logs.stderr) == (True, True)
    assert SECRET not in shown + failure + logs.stdout + logs.stderr
    assert [(job["name"], job["state"]) for job in live.json("jobs")][-1] == ("kernel", "running")
    for flags in ((), ("--queue",), ("--chips", "1", "--down")):
        assert "onepod python --stop" in live("run", *flags, "--", "true", code=125).stderr
    live("sync")
    live.write("other/onepod.toml", "")
    other = subprocess.run(
        [live.program, "python", "-c", "1"], cwd=live.folder / "other", env=live.env, stderr=-1
    )
    assert b"belongs to the project project" in other.stderr
    (live.folder / "other/onepod.toml").unlink()


def test_a_result_masks_a_secret_that_python_shows_with_escapes(live):
    assert python(live, "os.environ['API_KEY']").stdout == "[0-1] '***'\n"


def test_ctrl_c_interrupts_every_host_and_keeps_the_variables(live):
    process = started(live, "kept = 7; time.sleep(600)")
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1].decode()
    assert (process.returncode, errors.count("KeyboardInterrupt")) == (1, 1)
    assert python(live, "kept").stdout == "[0-1] 7\n"


def test_a_cell_outlives_its_client_and_keeps_the_next_off_all_hosts(live):
    process = started(live, "time.sleep(600 * me)")
    process.kill()
    process.communicate()
    refusal = python(live, "ran = True", code=1).stderr
    assert "still running: worker 1 at line 3 of the cell" in refusal
    live("python", "--interrupt")
    assert python(live, "'ran' in globals()").stdout == "[0-1] False\n"


def test_no_output_is_lost_or_doubled_while_the_link_is_down(live, tmp_path):
    wait = f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.02)\n"
    process = started(live, f"{wait}for n in range(3): print(n); display(-n)\n'end'")
    live("emulator", "fault", "cut-link", "digits", "2")
    (tmp_path / "go").touch()
    lines = re.sub(r"\[.*\] ", "", process.communicate()[0].decode()).split()
    assert [*dict.fromkeys(lines)] == ["0", "1", "-1", "2", "-2", "'end'"]
    assert (process.returncode, len(lines) <= 14) == (0, True)


def test_one_hosts_error_is_shown_while_the_other_waits_in_a_collective(live):
    gather = "int(mh.process_allgather(jax.numpy.ones(1)).sum())"
    begin = (
        "import jax; jax.distributed.initialize(); import jax.experimental.multihost_utils as mh"
    )
    assert "[0-1] 2\n" in python(live, f"{begin}\n{gather}").stdout
    assert "fork" not in python(live, "!true").stderr
    said = python(live, f"if me: {{}}['tokens']\n{gather}", code=1).stderr
    assert re.search("On worker 1:.*KeyError: 'tokens'.*worker 0 at line 3.*%%on 1", said, re.S)
    assert live("python", "-c", f"%%on 1\n{gather}").stdout == "2\n"
    python(live, f"if me: 1 / 0\n{gather}", code=1)
    assert python(live, "'mh' in globals()", "--restart").stdout == "[0-1] False\n"


@pytest.mark.parametrize(
    ("ending", "words"), [("os.abort()", "worker 1 exited with 134"), ("os._exit(0)", "cancelled")]
)
def test_a_process_that_dies_is_named_and_the_next_cell_has_a_new_kernel(live, ending, words):
    done = python(live, f"if me: print('last words'); {ending}\ntime.sleep(600)", code=1)
    assert ("its variables are gone" in done.stderr, words in done.stderr) == (True, True)
    assert done.stdout == "[1] last words\n"
    assert live("python", "-c", "'me' in globals()").stdout == "[0-1] False\n"


def test_the_prompt_completes_from_the_hosts(live):
    python(live, "only_on_the_hosts = 41")
    ours, theirs = pty.openpty()
    live.env |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    process, screen = live.start("python", stdin=theirs, stdout=theirs, stderr=theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return text in plain(screen.decode(errors="replace"))

    for keys, answer in (("", "digits In [1]:"), ("only_on\t", "hosts"), (" + 1\r", "[0-1] 42")):
        screen.clear()
        os.write(ours, keys.encode())
        eventually(lambda: shows(answer), 60)  # noqa: B023
    eventually(lambda: shows("In [2]:"))
    os.write(ours, b"exit\r")
    eventually(lambda: shows("python --stop"))
    assert process.wait() == 0


def test_a_preemption_ends_a_cell_in_plain_words(live):
    process = started(live, "time.sleep(600)")
    live("emulator", "fault", "preempt", "digits", "0", "0")
    assert b"preempted" in process.communicate()[1]
