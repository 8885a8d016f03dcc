"""Bytes and memory: large syncs, heavy output, and what the fork server processes hold."""

import os
import random
import subprocess
import time
from pathlib import Path

from benchmarks.latency import row
from tests.support.sessions import children, parent_and_state

MB = 10**6


def first_sync(lab):
    """50 MB that does not compress.

    rsync runs on 4 hosts only: it takes 4 s a host, all of it the link's.
    """
    samples, crossed = {}, {}
    with lab.project("first") as root:
        for file in range(100):
            (root / f"shard{file}").write_bytes(os.urandom(MB // 2))
        tools = {"onepod": lab.slow.onepod("sync"), "rsync": lab.slow.rsync(root)}
        for name in list(tools)[: 1 if lab.count > 4 else 2]:
            before = lab.bytes_crossed()
            samples[name] = [tools[name].time(root)]
            crossed[name] = lab.bytes_crossed() - before
    yield {**row("first sync", lab.slow, samples), "bytes": crossed}


def small_change(lab):
    """1 kB is overwritten, and then inserted, in the middle of a 100 MB file."""
    with lab.project("delta") as root:
        data = bytearray(random.Random(0).randbytes(100 * MB))
        (root / "big").write_bytes(data)
        lab.loopback.onepod("sync").time(root)
        lab.slow.onepod("sync").time(root)
        crossed = {}
        for name, replaced in (("overwritten", 1000), ("inserted", 0)):
            data[43 * MB : 43 * MB + replaced] = os.urandom(1000)
            (root / "big").write_bytes(data)
            before = lab.bytes_crossed()
            lab.slow.onepod("sync").time(root)
            crossed[name] = lab.bytes_crossed() - before
            assert (lab.hosts[-1].home / "delta/big").read_bytes() == data
    yield {"case": "small change", "hosts": lab.count, "link": "slow", "bytes": crossed}


def streaming(lab):
    """Every host prints 16 MB in lines of 100 bytes."""
    way, lines = lab.loopback, 160_000
    line = f"yes {'x' * 99} | head -n {lines}"
    with lab.project("stream") as root:
        samples = {"onepod": [], "pdsh": []}
        tools = {"onepod": way.onepod("run", "--", line), "pdsh": way.pdsh(line)}
        for names in (tools, ["onepod"]):  # pdsh takes half a minute
            for name in names:
                began = time.perf_counter()
                with tools[name].start(root, stderr=subprocess.DEVNULL) as process:
                    counted = subprocess.check_output(["wc", "-l"], stdin=process.stdout)
                samples[name].append(time.perf_counter() - began)
                assert int(counted) == lines * lab.count, name

        # Now nobody reads until the job has ended.
        lab.stop_agents()
        done = len(way.onepod("jobs", "--json").json(root))
        with way.onepod("run", "--", line).start(root, stderr=subprocess.DEVNULL) as client:
            ended = []
            while ended != ["succeeded"]:
                ended = [job["state"] for job in way.onepod("jobs", "--json").json(root)[done:]]
            memory = _peaks(lab, client.pid)
            counted = subprocess.check_output(["wc", "-l"], stdin=client.stdout)
        assert int(counted) == lines * lab.count
    yield {**row("stream", way, samples), "total": 100 * lines * lab.count, "memory": memory}


def memory(lab):
    """An agent that has synced and run a job, left alone; then 2 GB through the hub."""
    way = lab.loopback
    with lab.project("memory") as root:
        lab.stop_agents()
        way.onepod("run", "--", "true").time(root)
        time.sleep(3)
        agent = lab.agent_pid(1)
        family, seconds = [agent, parent_and_state(agent)[0], *children(agent)], 20
        before = sum(map(_cpu_seconds, family))
        time.sleep(seconds)
        idle = {
            "agent": _status(agent, "VmRSS"),
            # The others map the same Python and libraries, which are in memory once.
            "family": _status(agent, "VmRSS") + sum(_status(p, "RssAnon") for p in family[1:]),
            "core": (sum(map(_cpu_seconds, family)) - before) / seconds,
        }

        with open(lab.folder / "large", "wb") as file:
            block = os.urandom(MB)
            for _ in range(2000):
                file.write(block)
        passing = None
        with way.onepod("push", "-w", "1", lab.folder / "large", "large").start(root) as client:
            while client.poll() is None:
                passing = _peaks(lab, client.pid) or passing
                time.sleep(0.2)
        assert (lab.hosts[1].home / "memory/large").stat().st_size == 2000 * MB
        (lab.folder / "large").unlink()
    yield {"case": "memory", "hosts": lab.count, "link": way.link, "idle": idle, "memory": passing}


def _peaks(lab, client):
    pids = {"client": client, "link": lab.loopback.link_pid(), "hub": lab.agent_pid(0)}
    peaks = {name: _status(pid, "VmHWM") for name, pid in pids.items()}
    return peaks if all(peaks.values()) else None


def _status(pid, field):
    """In bytes; 0 for a process that has just ended."""
    text = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2]
    return int(text.split()[0]) * 1024 if text else 0


def _cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
