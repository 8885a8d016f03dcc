"""Python 3.12 has another way to watch calls. A stand-in for JAX has the one class that matters."""

import subprocess

import pytest

from onepod.base import CODE
from tests.support.programs import need

SCRIPT = """
import sys, threading
from onepod.agent.kernel.traced import Traced

class DynamicJaxprTrace:
    pass

def stage(function):
    DynamicJaxprTrace()
    function()

def jit(function):
    stage(function)

def before(): pass
def helper(): pass
def between(): pass
def second(): pass
def first():
    thread = threading.Thread(target=int)
    thread.start(), thread.join(), helper()

traced = Traced()
print(traced.has_any([]))
sys.modules["jax._src.interpreters.partial_eval"] = sys.modules["__main__"]
import colorsys
before(), jit(first), between(), jit(second), between()
names = "before first helper between second".split()
print(*(name for name in names if traced.has_any([("<string>", name)])), sys.gettrace())
"""


@pytest.mark.parametrize("python", ["python3.8", "python3.12"])
def test_only_what_runs_inside_a_trace_is_noted(python):
    said = subprocess.check_output([need(python), "-Bc", SCRIPT], cwd=CODE, text=True)
    assert said == "True\nfirst helper second None\n"
