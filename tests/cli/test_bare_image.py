import pytest

from onepod.config.load import load_project
from onepod.hosts.setup.actions import plan
from onepod.hosts.setup.python import allows_default
from tests.cli.test_setup import write_wheel

POD = "[pod]\nname = 'pod'\nprovider = 'gce'\ntype = 'v6e-16'\nzones = ['us-east5-b']\n"


def test_a_host_with_no_pip_uv_or_engine_is_set_up(user):
    write_wheel(user.folder, "1.0")
    user.write("onepod.toml", POD)
    user("up", "--no-setup")
    lacks = "! command -v pip uv docker podman && ! python3 -m pip && ! python3 -m ensurepip -h"
    user("exec", "--", lacks)
    user("exec", "-w", "1", "--", "rm ~/.pip/pip.conf")  # which leaves it with no index

    user.write("onepod.toml", f"{POD}[setup]\npip = ['./tiny-1.0-py3-none-any.whl']")
    said = user("setup").stderr
    assert "worker 1 could not download uv" in said
    seen = user.json("exec", "--", "python -c 'import sys, tiny; print(sys.version)'")["hosts"]
    [version] = {host["stdout"] for host in seen}
    assert version.startswith("3.12") != ("could not get Python 3.12" in said)
    assert not user.json("setup")["changed"]

    user.write("onepod.toml", f"{POD}[setup]\nimage = 'localhost:9/absent'")
    assert "container engine done" in user("setup", code=None).stderr
    user.write("onepod.toml", POD)
    user("exec", "--", "dpkg-query -W docker.io")


@pytest.mark.parametrize(
    ("setup", "required", "first", "last"),
    [
        ("", ">=3.10", False, "python3"),
        ("pip = 'jax'", "", True, "python3"),
        ("pip = 'jax'", ">=3.10", True, ">=3.10"),
        ("pip = 'jax'", "==3.11.*", False, "==3.11.*"),
        ("pip = 'jax'\npython = '3.10'", ">=3.10", False, "3.10"),
    ],
)
def test_the_default_python_is_tried_first_unless_the_project_chooses(
    offline, setup, required, first, last
):
    offline.write("onepod.toml", f"[setup]\n{setup}")
    offline.write("pyproject.toml", f"[project]\nrequires-python = '{required}'")
    [action] = (a for a in plan(load_project(str(offline.folder)), "w") if a.kind == "python")
    assert (action.allowed is not None and allows_default(action.allowed)) == first
    assert action.command[-1] == last
