"""One host of a real jax.distributed job fails. JAX alone would wait five minutes for the rest."""

import pytest

from tests.support.cli import emulated_user
from tests.support.digits import BORROW
from tests.support.programs import eventually

PROGRAM = """\
import atexit, os, sys, time
last = []
atexit.register(lambda: [exec(code) for code in last])  # after the handlers of JAX and onepod
import jax, numpy as np
from absl import app
from jax.experimental import multihost_utils

def main(_):
    jax.distributed.initialize()
    for step in range(10**6):
        multihost_utils.process_allgather(np.ones(4))
        if step == 3:
            print("going")
            exec(os.environ["AT_STEP_3"])

app.run(main) if sys.argv[1:] else main(None)
"""
# Each run would pass its timeout if it waited as JAX does, or for its grace.
RUN = ("run", "--timeout", "100s", "--grace", "10m", "-e")


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with emulated_user(tmp_path_factory.mktemp("crash")) as user:
        user.write("onepod.toml", f"[[setup.step]]\nrun = '{BORROW}'\n")
        user.write("train.py", PROGRAM)
        user("up", "pod", "--type", "v6e-1", "--slices", "2")
        yield user


def on(worker, code, otherwise="pass"):
    return f"AT_STEP_3=if os.environ['ONEPOD_WORKER'] == '{worker}': {code}\nelse: {otherwise}"


# Assumes: JAX waits for its peers in an exit handler, through `jax._src.distributed.global_state`.
# A process whose peer has gone says so in known words; libtpu's are not among them. Source: JAX
# 0.10 on CPU, run.
@pytest.mark.parametrize(
    ("flags", "line", "worker", "failure", "code", "said"),
    [
        ((), "python train.py", 1, "{}['tokens']", 1, "[1] KeyError: 'tokens'"),
        (("--queue",), "PYTHONPATH=src python train.py", 1, "sys.exit(3)", 3, "exited with 3"),
        (("--recover",), "python train.py absl", 0, "1 / 0", 1, "[0] ZeroDivisionError"),
        # Its peer dies of it, and ends first.
        ((), "python train.py; s=$?; sleep $((ONEPOD_WORKER * 600)); exit $s", 1, "exit(4)", 4, ""),
    ],
    ids=["plain", "queued", "supervised", "behind a slow script"],
)
def test_the_job_ends_with_the_host_that_failed(pod, flags, line, worker, failure, code, said):
    done = pod(*RUN, on(worker, failure), *flags, "--", line, code=code)
    summary = done.stderr.rpartition("failed after")[2]
    assert f"worker {worker} exited with {code}" in summary
    assert said in summary
    assert "straggler" not in summary


def test_a_host_that_jax_aborts_after_its_own_error_is_shown_with_that_error(pod, tmp_path):
    lingers = f"last.append('os.mkdir(\"{tmp_path}/failed\"); time.sleep(60)'); {{}}['tokens']"
    follows = (
        f"\n while not os.path.exists('{tmp_path}/failed'): time.sleep(0.05)"
        "\n raise OSError('Gloo: Connection closed by peer')"
    )
    done = pod(*RUN, on(1, lingers, follows), "--", "python train.py", code=1)
    output, _, summary = done.stderr.rpartition("failed after")
    assert "Terminating process because" in output
    assert "worker 1 exited with 1" in summary
    assert "[1] KeyError: 'tokens'\n" in summary
    assert "peer-lost" not in summary


def test_a_host_that_finishes_first_waits_and_a_script_goes_on_after_a_failure(pod):
    slowly = (
        "time.sleep(3); jax._src.distributed.global_state.client.key_value_set('a', 'b'); exit()"
    )
    line = 'python train.py && { AT_STEP_3=1/0 python train.py || echo "handled $?"; }'
    done = pod(*RUN, on(0, "exit()", slowly), "--", line)
    assert done.stdout.count("handled") == 2


def test_cancel_does_not_wait_for_a_program_that_never_asks_about_preemption(pod):
    pod("run", "-d", "--grace", "10m", "-e", "AT_STEP_3=pass", "--", "python train.py")
    eventually(lambda: pod("logs").stdout.count("going") == 2, seconds=100)
    assert pod.json("cancel")["state"] == "cancelled"


def test_a_program_that_exits_with_0_when_the_cloud_signals_it_has_not_succeeded(pod):
    asks = (
        "os.kill(os.getpid(), 15)\nfor n in range(10**6):\n"
        " multihost_utils.process_allgather(np.ones(4))\n"
        " if multihost_utils.reached_preemption_sync_point(n): exit(0)"
    )
    assert pod.json(*RUN, f"AT_STEP_3={asks}", "--", "python train.py", code=125)["state"] == "lost"
