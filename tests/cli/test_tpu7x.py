"""A chip that is two devices, on hosts that Compute Engine made."""

import json
import subprocess
from pathlib import Path

from onepod.model.pods import Host
from onepod.ray import tpu
from tests.support.programs import eventually, need

RAY_SEES = """
from ray._private.accelerators.tpu import TPUAcceleratorManager as tpu
print(tpu.get_current_node_accelerator_type(), tpu.get_current_node_tpu_topology())
print(*tpu.get_current_node_additional_resources())
"""


def test_top_doctor_and_the_resolver_know_it(user):
    user("up", "pod", "--type", "tpu7x-16", "--zone", "us-*")
    user("run", "-d", "--", "sleep", "60")
    eventually(lambda: "2 hosts, 8 tpu7x chips, duty" in user("top", "--once").stdout)
    rows = [line.split() for line in user("top", "--once").stdout.splitlines() if "vfio" in line]
    assert [row[1] for row in rows] == list("00112233") * 2
    assert "0 errors, 0 warnings" in user("doctor").stdout
    bare = "env -u ONEPOD_HOSTS -u ONEPOD_WORKER -u TPU_WORKER_HOSTNAMES -u TPU_WORKER_ID"
    found = json.loads(user("exec", "-w", "1", "--", f"{bare} onepod env --json").stdout)
    assert (found["source"], found["worker"], found["num_workers"]) == ("metadata", 1, 2)


def test_a_suite_runs_on_it_with_the_projects_disk(user):
    user.write("onepod.toml", "[[mount]]\ndisk = 'data'\npath = '~/d'\nread_only = true")
    user.write("s.toml", "[[test]]\nname = 't'\ntype = 'tpu7x-16'\nrun = ['mountpoint ~/d']")
    assert [test["status"] for test in user.json("test", "s.toml")["tests"]] == ["passed"]
    assert user.emulator.resources() == []


def test_ray_takes_it_from_what_onepod_says(monkeypatch):
    chips = tpu.describe("pod", "tpu7x-16", [Host(0, 0, "a"), Host(1, 0, "b")])
    for name, values in chips.variables.items():
        monkeypatch.setenv(name, values[0])
    python = Path(need("ray")).with_name("python")
    said = subprocess.run([python, "-c", RAY_SEES], capture_output=True, text=True).stdout
    assert (chips.per_host, said) == (4, "TPU-V7X 2x2x2\npod TPU-v7x-16-head\n")
