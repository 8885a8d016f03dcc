"""The pod's kernel, beside ipyparallel over SSH and beside `run` again."""

import itertools
import logging
import os
import re
import statistics
import sys
import time
from contextlib import contextmanager

import ipyparallel
from traitlets.config import Config

from benchmarks.chart import duration
from benchmarks.lab import Tool
from benchmarks.latency import in_turn, row
from benchmarks.slowlink import ROUND_TRIP
from benchmarks.watching import ssh_to
from onepod.api.choose import open_session
from onepod.config.load import load_project
from onepod.jobs.kernel.client import Kernel
from onepod.jobs.kernel.screen import Screen
from onepod.lifecycle.reach import Reach
from onepod.model.progress import Progress
from tests.support.cli import ONEPOD, emulated_user
from tests.support.digits import copy_digits

_LOAD = """
import jax, numpy as np, train
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.distributed.initialize()
mesh = Mesh(np.array(jax.devices()), ("data",))
split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
data = [array[: train.BATCH] for array in train.load_data()[0]]
weights = jax.tree.map(lambda array: train.on_devices(array, whole), train.initial_weights())
"""
_STEP = """
weights, loss = train.train_step(weights, *(train.on_devices(array, split) for array in data))
assert float(loss) > 0 and train.version() == {}
"""
_EDITS = {"nothing": "Nothing needs compiling", "step": "The step needs compiling"}


class _Silent(Screen):
    def write(self, stream, text):
        assert "Error" not in text, text


def timed(action, *args):
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def kernel_of(realm, root):
    kernel = Kernel(Reach(open_session(realm, load_project(str(root)), None, Progress())))

    def run(code):
        assert kernel.run(code, _Silent())

    return run


@contextmanager
def engines(ssh_config, hosts, folder):
    """One on each host, as `ipcluster` starts them, with no file to send: the disk is shared."""
    config = Config()
    config.SSHEngineSetLauncher.engines = {host: {"n": 1, "to_send": []} for host in hosts}
    config.SSHLauncher.ssh_args = config.SSHLauncher.scp_args = ["-F", str(ssh_config)]
    config.SSHLauncher.remote_python = sys.executable
    config.SSHLauncher.remote_profile_dir = profile = str(folder / "ipython")
    options = {"engines": "ssh", "n": len(hosts), "log_level": logging.ERROR, "delay": 0}
    options["controller_location"] = "127.0.0.1"  # or it looks this machine's name up
    cluster = ipyparallel.Cluster(config=config, profile_dir=profile, **options)
    cluster.start_cluster_sync()
    try:
        client = cluster.connect_client_sync()
        client.wait_for_engines(len(hosts), interactive=False)
        yield client
        client.shutdown(block=False)  # an engine may go before it has answered
        client.close()
    finally:
        cluster.stop_cluster_sync()


def cells(lab):
    """From nothing to a first result, and then an empty cell."""
    way = lab.loopback
    with lab.project("cells") as root:
        path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        (root / "onepod.toml").write_text(f"[env]\nPATH = '{path}'")
        began = time.perf_counter()
        with engines(way.warm_config, way.names, way.folder) as client:
            client[:].execute("1", block=True)
            first = {"ipyparallel": [time.perf_counter() - began], "onepod": []}
            for _ in range(3):
                way.onepod("python", "--stop").time(root)
                first["onepod"].append(way.onepod("python", "-c", "1").time(root))
            yield row("first cell", way, first)
            views = {"direct": client[:], "broadcast": client.broadcast_view(is_coalescing=True)}
            tools = {
                name: lambda v=view: v.execute("pass", block=True) for name, view in views.items()
            }
            for each in lab.ways:
                tools[each.link] = lambda run=kernel_of(each.realm, root): run("pass")  # noqa: B008
            samples = in_turn(25, **{name: lambda t=tool: timed(t) for name, tool in tools.items()})
        way.onepod("python", "--stop").time(root)
    best = min((samples[name] for name in views), key=statistics.median)
    yield row("empty cell", way, {"onepod": samples["loopback"], "ipyparallel": best})
    yield row("empty cell", lab.slow, {"onepod": samples["slow"]})


def edits(folder):
    """From a saved edit to the next step of the digits example, on 4 emulated hosts."""
    with emulated_user(folder) as user:
        copy_digits(user)
        config = user.folder / "onepod.toml"
        config.write_text(config.read_text().replace('"digits"', '"pod"'))
        source, versions = user.folder / "train.py", itertools.count(1)
        source.write_text(source.read_text() + "\n\ndef version():\n    return 0\n")
        user("up", "pod")

        def edit(kind):
            """Returns the cell that takes a step, and fails on old code."""
            text = re.sub(r"return \d+\n$", f"return {(n := next(versions))}\n", source.read_text())
            if kind == "step":
                text = re.sub(r"return -[\d. *]*jnp", f"return -1.{n:04} * jnp", text)
            source.write_text(text)
            return _STEP.format(n)

        def measure(rounds, step):
            return {k: in_turn(rounds, it=lambda k=k: step(k, edit(k)))["it"] for k in _EDITS}

        def again(*_):
            began = time.perf_counter()
            argv = [ONEPOD, "run", "--", "python", "train.py", "--steps", "1"]
            with Tool(argv, **user.env).start(user.folder) as process:
                assert any(b"step    1" in line for line in process.stdout)
                seconds = time.perf_counter() - began
                process.communicate()
            return seconds

        found = {"run": measure(3, again)}
        (run := kernel_of(user.emulator.realm, user.folder))(_LOAD + edit("nothing"))
        found["onepod"] = measure(9, lambda _, cell: timed(run, cell))
        user("python", "--stop")

        config, hosts = ssh_to(user, folder)
        rsync = f"rsync -a --modify-window=-1 -e 'ssh -F {config}' --exclude __pycache__ ./"
        copies = "".join(f"{rsync} {host}:{user.work(n)} & " for n, host in enumerate(hosts))
        with engines(config, hosts, folder) as client:

            def step(kind, cell):
                Tool(["sh", "-c", f"{copies} wait"]).time(user.folder)
                first = "%autoreload\n" + "jax.clear_caches()" * (kind == "step")
                client[:].execute(first + cell, block=True)

            load = "import os, sys; sys.path.insert(0, os.path.expanduser('~/project'))"
            load += "; sys.dont_write_bytecode = True"  # or two edits in a second look alike
            client[:].execute(f"%load_ext autoreload\n%autoreload 1\n{load}", block=True)
            client[:].execute(f"{_LOAD}\n%aimport train", block=True)
            found["ipyparallel"] = measure(9, lambda *both: timed(step, *both))
    return {"edits": {kind: {tool: each[kind] for tool, each in found.items()} for kind in _EDITS}}


def table(rows):
    def line(work, seconds, peer, goal):
        own, other = (statistics.median(seconds[name]) for name in ("onepod", peer))
        met = "" if not goal else "yes" if other / own >= goal else "**no**"
        cells = work, duration(own), f"{peer} {duration(other)}", f"{other / own:.1f}x"
        return f"| {' | '.join(cells)} | {f'{goal}x' * bool(goal)} | {met} |"

    yield "| work | onepod | peer | faster by | target | met |\n|---|---|---|---|---|---|"
    for each in (each for each in rows if each["case"] == "kernel-edit"):
        for (kind, title), goal in zip(_EDITS.items(), (50, 8), strict=True):
            yield line(f"Edit to next step. {title}", each["edits"][kind], "run", goal)
            yield line("The same", each["edits"][kind], "ipyparallel", 0)
    for each in (each for each in rows if each["case"] in ("empty cell", "first cell")):
        work, own = f"{each['case'].capitalize()}, {each['hosts']} hosts", each["seconds"]["onepod"]
        if each["link"] == "loopback":
            near = statistics.median(own)
            yield line(work, each["seconds"], "ipyparallel", 2)
        else:
            trips = (statistics.median(own) - near) / ROUND_TRIP
            met = "yes" if round(trips) <= 1 else "**no**"
            cells = (
                f"{work}, slow link",
                duration(statistics.median(own)),
                "",
                f"{trips:.2f} round trips more",
            )
            yield f"| {' | '.join(cells)} | 1 | {met} |"
