"""What one host compiles, no host compiles again."""

from pathlib import Path

from tests.support.digits import BORROW
from tests.support.programs import eventually

CONFIG = f"""[pod]
name = "pod"
type = "v4-16"
bucket = "gs://runs"
[env]
JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS = "0"
[[setup.step]]
run = '{BORROW}'
"""
PROGRAM = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.distributed.initialize()
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
split = NamedSharding(Mesh(np.array(jax.devices()), "x"), PartitionSpec("x"))
x = jax.make_array_from_callback((8,), split, lambda index: np.arange(8.0)[index])
total = float(jax.jit(lambda x: (x * x).sum())(x))
print("sum", total, "hit" if "cache_hits" in events else "miss")
"""


CASES = """
import os, jax
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
jax.config.update("jax_compilation_cache_dir", os.path.expanduser("~/jax_cache"))  # as MaxText does

def outcome(name, device=0, line=1):
    function = eval(compile("\\n" * line + "lambda x: x * x", "model.py", "eval"))
    x = jax.device_put(2.0, jax.devices()[device])
    events.clear()
    jax.clear_caches()
    assert float(jax.jit(function)(x)) == 4
    print(name, "hit" if "cache_hits" in events else "miss")

for case in [("first",), ("again",), ("moved", 0, 2), ("subset", 1), ("subset", 1), ("dump",)]:
    if case == ("dump",):
        os.environ["XLA_FLAGS"] = "--xla_dump_to=hlo"
    outcome(*case)
"""


def entries(user, worker):
    paths = user.emulator.host_home("pod", worker).glob(".onepod/caches/jax/*-cache")
    return {path.name: path.read_bytes() for path in paths}


def test_every_host_gets_what_the_first_compiled_and_so_does_the_next_pod(user):
    def outcomes():
        done = user("run", "--", "python", "p.py")
        assert "arning" not in done.stderr
        return [line[4:] for line in done.stdout.splitlines() if "sum" in line]

    user.write("onepod.toml", CONFIG)
    user.write("p.py", PROGRAM)
    user("up")
    assert outcomes() == ["sum 140.0 miss"] * 2
    written = entries(user, 0)
    eventually(lambda: written and entries(user, 1) == written)
    eventually(lambda: any(Path(user.emulator.realm.home).rglob("_caches/jax/*-cache")))
    user("down")
    user("up")
    assert entries(user, 1) == written
    # On CPUs, unlike TPUs, a key holds the process's number, so only the first can hit.
    assert sorted(outcomes()) == ["sum 140.0 hit", "sum 140.0 miss"]


def test_an_entry_is_not_used_where_it_could_halt_a_core_or_describe_old_code(user):
    user.write("onepod.toml", CONFIG.replace("v4-16", "v4-8"))
    user.write("p.py", CASES)
    user("up")
    said = user("run", "--", "python", "p.py").stdout.splitlines()
    assert said == ["first miss", "again hit", "moved miss", *["subset miss"] * 2, "dump miss"]
    assert entries(user, 0)
    # A queued job with chips runs in a folder of its own.
    assert "first hit" in user("run", "--chips", "4", "--", "python", "p.py").stdout
    lineless = ("-e", "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY=false")
    assert "hit" not in user("run", "--profile", *lineless, "--", "python", "p.py").stdout


def test_the_users_setting_wins_and_an_entry_that_may_be_torn_is_dropped(user):
    user("up", "pod", "--type", "v4-8", "--no-setup")
    show = ("--", "echo $JAX_COMPILATION_CACHE_DIR $XLA_PERSISTENT_CACHE_PATH")
    assert user("run", "-e", "JAX_COMPILATION_CACHE_DIR=/mine", *show).stdout == "/mine\n"
    assert user("run", "-e", "XLA_USE_SPMD=1", *show).stdout.endswith("/caches/xla\n")
    assert user("exec", *show).stdout == "\n"
    torn = "mkdir -p $JAX_COMPILATION_CACHE_DIR; cd $_; echo half > f-cache; kill -9 $$"
    user("run", "--", torn, code=137)
    eventually(lambda: not entries(user, 0))
