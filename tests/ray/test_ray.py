"""Real Ray on emulated hosts. The tests share one cluster, and the last one stops it."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from onepod.ray.cluster import START_SECONDS
from tests.support.programs import eventually, need

EACH_HOST = """
import json, os, ray
from ray.util import tpu
ray.init()

@ray.remote(resources={"TPU": 4})
class Host:
    def where(self):
        env = os.environ
        return int(env["ONEPOD_WORKER"]), tpu.get_current_pod_name(), env["COLOUR"], env["SIZE"]

hosts = [Host.remote() for _ in range(4)]
print(json.dumps(sorted(ray.get([host.where.remote() for host in hosts]))))
"""
LIMITS = """
from ray._private import ray_constants as c
from ray.dashboard.consts import SUBPROCESS_MODULE_WAIT_READY_TIMEOUT as modules
print([c.NUM_REDIS_GET_RETRIES, c.RAY_DASHBOARD_STARTUP_TIMEOUT_S, modules])
"""


@pytest.fixture(scope="module")
def status(user):
    return user.json("ray", "status")


def test_a_variable_that_has_left_the_config_is_not_passed_on_in_silence(user):
    config = (user.folder / "onepod.toml").read_text()
    user.write("onepod.toml", config.replace("\nCOLOUR", "\n# COLOUR"))
    try:
        assert "COLOUR has left [env]" in user("ray", "submit", "--", "true", code=2).stderr
    finally:
        user.write("onepod.toml", config)


def answer(url, token=""):
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", "/api/jobs/", headers=headers)
        return connection.getresponse().status


def processes(user):
    """The command lines of this pod's Ray processes, by id."""
    found, mark = {}, f"RAY_AUTH_TOKEN_PATH={user.folder.parent}".encode()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_bytes()
    return found


def test_nodes_have_the_resources_and_labels_of_rays_tpu_support(status):
    assert [node["worker"] for node in status["nodes"]] == [0, 1, 2, 3]
    for node in status["nodes"]:
        slice, place = divmod(node["worker"], 2)
        resources = node["resources"]
        assert (resources["TPU"], resources[f"sweep-{slice}"]) == (4, 1)
        assert resources["accelerator_type:TPU-V4"] == 1
        assert ("TPU-v4-16-head" in resources) == (place == 0)
        assert {k: v for k, v in node["labels"].items() if k.startswith("ray.io/tpu-")} == {
            "ray.io/tpu-slice-name": f"sweep-{slice}",
            "ray.io/tpu-worker-id": str(place),
            "ray.io/tpu-topology": "2x2x2",
            "ray.io/tpu-pod-type": "v4-16",
        }


def test_a_second_up_changes_nothing(user, status):
    again = user("ray", "up")
    assert "already running" in again.stderr
    assert "as job 1: 4 of 4 hosts, 16 chips" in again.stdout
    assert status["address"] in again.stdout
    assert status["dashboard"] in again.stdout


def test_ray_waits_for_a_busy_head_and_says_why_before_we_give_up(user):
    limits = user("ray", "submit", "--", "python", "-c", LIMITS).stdout.splitlines()[-1]
    workers, *head = json.loads(limits)
    assert workers > START_SECONDS > max(head) >= min(head) > 120


def test_ray_holds_the_chips(user):
    assert "ray" in user("run", "--", "true", code=125).stderr


def test_the_forwarded_dashboard_refuses_a_request_without_the_token(status):
    token = Path(status["token_file"])
    assert token.stat().st_mode & 0o777 == 0o600
    assert answer(status["dashboard"]) == 401
    assert answer(status["dashboard"], "0" * 64) == 403
    assert answer(status["dashboard"], token.read_text()) == 200


def test_the_dashboard_listens_on_loopback_only(user):
    [state] = user.emulator.host_home("sweep", 0).glob(".onepod/pods/*/ray/state.json")
    port = json.loads(state.read_text())["ports"]["dashboard"]
    said = subprocess.check_output([need("ss"), "-Hltn", f"sport = :{port}"], text=True)
    assert [line.split()[3] for line in said.splitlines()] == [f"127.0.0.1:{port}"]


def test_work_lands_on_each_host_with_the_current_code_and_variables(user):
    user.write("each.py", EACH_HOST)
    said = user("ray", "submit", "-e", "SIZE=é 'big'", "--", "python", "each.py").stdout
    [landed] = [json.loads(line) for line in said.splitlines() if line.startswith("[[")]
    assert landed == [[w, f"sweep-{w // 2}", "red $HOME", "é 'big'"] for w in range(4)]


def test_the_sweep_example_finds_the_best_rate(user):
    done = user("ray", "submit", "--", "python", "sweep.py", "--rates", "0.001", "0.1")
    assert "best rate: 0.1\n" in done.stdout
    assert json.loads((user.work(0, "sweep") / "best.json").read_text())["rate"] == 0.1


def test_submit_exits_with_the_jobs_code_and_masks_secrets(user):
    line = r"printf '\377 %s\n' $KEY; exit 7"
    done = user("ray", "submit", "--json", "--", line, code=7, text=False)
    assert b"\xff ***\n" in done.stderr
    job = json.loads(done.stdout)
    assert (job["state"], job["exit_code"], job["command"]) == ("failed", 7, line)


def test_a_running_job_keeps_its_code_and_ctrl_c_stops_it(user):
    with user.start("ray", "submit", "--", "echo pid $$; exec sleep 600") as client:
        pid = next(int(line.split()[1]) for line in client.stdout if line.startswith(b"pid "))
        user.write("new.py", "")
        assert "--no-sync" in user("ray", "submit", "--", "true", code=1).stderr
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
    assert user.json("ray", "status")["jobs"][-1]["state"] == "cancelled"
    eventually(lambda: pid not in processes(user))


def test_a_timeout_stops_the_job_even_before_it_has_begun(user):
    job = user.json("ray", "submit", "--timeout", "0.1s", "--", "sleep 600", code=124)
    assert job["state"] == "timed_out"


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        (["submit"], {}, "there is no command"),
        (["submit", "--", "true"], {"KEY": "another"}, "the secret KEY is not the one"),
        (["submit", "-e", "A=${B}", "--", "true"], {}, "Ray would expand"),
        (["submit", "-d", "--timeout", "1m", "--", "true"], {}, "cannot go with --detach"),
        (["status", "--force"], {}, "ray status does not take --force"),
        (["up", "sweep"], {}, "ray up does not take sweep"),
        (["start"], {}, "invalid choice"),
    ],
)
def test_bad_input_is_refused_with_its_cause(user, words, variables, cause):
    assert cause in user("ray", *words, code=2, **variables).stderr


def test_the_token_is_in_its_own_files_and_nowhere_else(user, status):
    token = Path(status["token_file"]).read_bytes()
    for secret in (token, user.env["KEY"].encode()):
        assert not [line for line in processes(user).values() if secret in line]
    files = (Path(top, name) for top, _, names in os.walk(user.folder.parent) for name in names)
    stored = (path for path in files if path.is_file() and not path.is_symlink())  # not /proc
    holders = [path for path in stored if token in path.read_bytes()]
    assert sorted(path.name for path in holders) == ["ray.token", *["token"] * 4]
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}


def test_down_leaves_no_process_and_frees_the_chips(user, status):
    running = processes(user)
    assert sum(b"/raylet\0" in line for line in running.values()) == 4
    assert user.json("ray", "down", KEY="")["stopped"]
    assert not [pid for pid in running if Path(f"/proc/{pid}").exists()]
    assert not processes(user)
    assert not Path(status["token_file"]).exists()
    with pytest.raises(ConnectionRefusedError):
        answer(status["dashboard"])
    assert not user.json("ray", "down")["stopped"]
    assert not user.json("ray", "status")["running"]
    assert "onepod ray up" in user("ray", "submit", "--", "true", code=1).stderr
    user("run", "--", "true")
