"""Which exits of a program leave out JAX's wait for its peers. A small package stands for JAX."""

import json
import os
import subprocess
import sys

import pytest

from onepod.agent import hooks
from onepod.base import CODE
from tests.support.programs import need

DISTRIBUTED = """\
import atexit

class State:
    client = service = None
    def initialize(self):
        self.client = object()
    def shutdown(self):
        if self.client:
            print("waited")
        self.client = None

global_state = State()
atexit.register(lambda: global_state.shutdown())
"""
START = "import sys, jax; state = jax._src.distributed.global_state; state.initialize()\n"
EXITS = {
    "pass": 0,
    "sys.exit()": 0,
    "sys.exit(256)": 0,
    "import pickle; pickle.loads(pickle.dumps(sys.exit))(5)": 5,
    "sys.exit(3)": 3,
    "sys.exit('words')": 1,
    "raise SystemExit(4)": 4,
    "exit(-1)": 255,
    "{}['key']": 1,
    "sys.excepthook = print; 1 / 0": 1,
    "try: sys.exit(3)\nexcept SystemExit as error: error.code += 1": 0,
    "try: sys.exit(3)\nexcept SystemExit as error: error.code += 1; raise": 4,
    "import code; code.InteractiveInterpreter().runsource('1 / 0')": 0,
    "import threading; threading.Thread(target=sys.exit, args=[3]).start()": 0,
    "try: 1 / 0\nfinally: state.shutdown()": 1,
    "try: 1 / 0\nexcept Exception: state.shutdown()": 0,
}


@pytest.fixture(params=["this", "3.8"])
def run(request, tmp_path):
    (tmp_path / "jax/_src").mkdir(parents=True)
    (tmp_path / "jax/__init__.py").write_text("from jax._src import distributed, xla_bridge")
    (tmp_path / "jax/_src/distributed.py").write_text(DISTRIBUTED)
    (tmp_path / "jax/_src/xla_bridge.py").write_text("_backends = {'cpu': None}")
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    hooks.arrange(env, str(tmp_path))
    python = sys.executable if request.param == "this" else need("python3.8")
    return lambda code: subprocess.run(
        [python, "-c", START + code], env=env, capture_output=True, text=True
    )


def test_only_a_failure_does_not_wait_and_its_code_is_told(run, tmp_path):
    for program, code in EXITS.items():
        done = run(program)
        told = json.loads((tmp_path / "outcome").read_text()).get("crash", {"code": 0})["code"]
        assert (done.returncode, told, "waited" in done.stdout) == (code, code, not code), program
        assert done.stdout.startswith("theirs\n")


def test_a_program_that_is_being_stopped_waits_for_the_peers_that_are_saving(run, tmp_path):
    (tmp_path / "stop").write_text('{"state": "lost"}')
    assert "waited" in run("sys.exit('saved')").stdout


def test_an_images_python_loads_the_hooks_under_another_pythonpath(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python, env = tmp_path / "bin/python", {"PYTHONPATH": CODE}
    hooks.arrange(env, str(tmp_path))
    subprocess.run(
        [python, "-c", "import onepod.agent.hooks as h; h.add_to_this_python()"], env=env
    )
    look = [python, "-c", "import sys; print(sys.meta_path[0])"]
    assert b"_Watcher" in subprocess.check_output(look, env={**env, "PYTHONPATH": "src"})
