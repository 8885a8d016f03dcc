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


def test_the_users_setting_wins_and_an_entry_that_may_be_torn_is_dropped(user):
    user("up", "pod", "--type", "v4-8", "--no-setup")
    show = ("--", "echo $JAX_COMPILATION_CACHE_DIR $XLA_PERSISTENT_CACHE_PATH")
    assert user("exec", "-e", "JAX_COMPILATION_CACHE_DIR=/mine", *show).stdout == "/mine\n"
    assert user("exec", "-e", "XLA_USE_SPMD=1", *show).stdout.endswith("/caches/xla\n")
    torn = "mkdir -p $JAX_COMPILATION_CACHE_DIR; cd $_; echo half > f-cache; kill -9 $$"
    user("run", "--", torn, code=137)
    eventually(lambda: not entries(user, 0))
