import base64
import os
import pickle
import subprocess
import sys
import threading

import pytest

import onepod
from onepod.agent.kernel import calls
from onepod.base import CODE
from onepod.jobs.kernel.functions import _Pickler
from tests.support.programs import need

SCRIPT = """
import os, onepod, xml.dom.minidom
import train

SCALE = 10

def factorial(n):
    return n * factorial(n - 1) if n else 1

def main(n, *, plus=1):
    print("working")
    tag = xml.dom.minidom.parseString("<a/>").firstChild.tagName
    return tag, SCALE * factorial(n) + plus + int(os.environ["ONEPOD_WORKER"]), of_the_kernel

pod = onepod.connect()
print(pod.call(main, 3), pod.call(main, 0, plus=5, workers=1))
print(pod.call(train.initial_weights, workers=0)[0]["w0"].shape)
"""


def test_a_scripts_function_and_a_projects_run_in_the_kernel(live):
    live.cell("of_the_kernel = 'k'", workers="all")
    argv = [sys.executable, live.write("script.py", SCRIPT)]
    assert subprocess.check_output(argv, cwd=live.folder, env=live.env, text=True).splitlines() == [
        "[0-1] working",
        "working",
        "[('a', 61, 'k'), ('a', 62, 'k')] [('a', 16, 'k')]",
        "(64, 128)",
    ]


def test_an_exception_has_its_remote_traceback(live):
    def look_up(key):
        return {"1": "fine"}[os.environ[key]]

    with pytest.raises(onepod.RemoteError) as caught:
        live.pod.call(look_up, "ONEPOD_WORKER")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.name, error.workers, error.message) == (
        "KeyError",
        [0],
        "KeyError on worker 0: '0'",
    )
    assert 'in look_up\n    return {"1": "fine"}' in error.traceback
    assert "onepod/agent" not in error.traceback


def test_large_values_pass_and_larger_ones_are_refused(live):
    data = os.urandom(3 << 20)
    assert live.pod.call(lambda given: given[::-1], data) == [data[::-1]] * 2
    with pytest.raises(onepod.RemoteError, match="the result takes more than 64 MB"):
        live.pod.call(lambda: bytes(65 << 20), workers=0)
    for argument, words in (
        (bytes(65 << 20), "more than 64 MB"),
        (threading.Lock(), "_thread.lock"),
    ):
        with pytest.raises(onepod.UsageError, match=words):
            live.pod.call(lambda _: 1, argument)
    with pytest.raises(onepod.UsageError, match="source of <lambda>"):
        live.pod.call(eval("lambda: 1"))


@pytest.mark.parametrize("text", ["class it: pass", "@functools.cache\ndef it(): pass"])
def test_what_only_the_script_can_import_is_refused(text):
    exec(f"import functools\n{text}", made := {"__name__": "__main__"})
    with pytest.raises(onepod.UsageError, match="the hosts cannot import it"):
        calls.dumped(made["it"], "it", _Pickler)


def test_a_function_runs_under_another_version_of_python(tmp_path):
    (source := tmp_path / "old.py").write_text(
        "def make(k):\n    return lambda: k + 1, lambda: k - 1"
    )
    exec(compile(source.read_text(), str(source), "exec"), made := {"__name__": "__main__"})
    sent = base64.b64encode(calls.dumped((made["make"](5)[1], (), {}), "it", _Pickler))
    script = "from onepod.agent.kernel import calls; print(calls.run(input(), {}))"
    result = subprocess.check_output([need("python3.8"), "-Bc", script], input=sent, cwd=CODE)
    assert pickle.loads(base64.b64decode(result)) == 4
