"""Starting, stopping and configuring the emulator, and its API's refusals."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from onepod.emulator import control
from onepod.emulator.layout import Layout
from onepod.model.errors import NotFoundError, UsageError
from onepod.model.realm import Realm
from tests.emulator.test_hosts import Pod, alive
from tests.support.emulator import Emulator
from tests.support.programs import eventually

QUEUE = "projects/p/locations/us-central2-b/queuedResources"
NODE = {"acceleratorType": "v4-8", "runtimeVersion": "r"}
DAEMON = "nohup sleep 600 >/dev/null 2>&1 & echo $!"


def daemon_pid(realm):
    return int(Layout(realm).daemon_lock.read_text())


def call(cloud, method, path, body=None, token=None):
    layout = Layout(cloud.realm)
    url = f"http://{json.loads(layout.descriptor.read_text())['address']}/{path}"
    headers = {"Authorization": f"Bearer {token or layout.token.read_text()}"}
    return requests.request(method, url, json=body, headers=headers)


def test_many_first_calls_share_one_emulator_and_stopping_it_leaves_nothing(tmp_path):
    clients = [Emulator(tmp_path / "home") for _ in range(4)]
    realm = clients[0].realm
    assert not control.running(realm)
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda n: clients[n].create(f"pod{n}"), range(4)))
        assert len(control.resources(realm)) == 8
        sleeper = Pod(clients[0], tmp_path).output(DAEMON)
    finally:
        control.stop(realm)
    assert not alive(sleeper)
    assert not control.running(realm)
    assert control.resources(realm) == []
    assert list(Layout(realm).hosts.iterdir()) == []


def test_what_a_killed_emulator_left_is_cleared_by_the_next(emulator, tmp_path):
    pod = Pod(emulator, tmp_path)
    sleeper = pod.output(DAEMON)
    os.kill(daemon_pid(emulator.realm), signal.SIGKILL)
    eventually(lambda: not control.running(emulator.realm))
    assert emulator.provider.describe(pod.info.place) is None
    assert not alive(sleeper)


def test_an_emulator_whose_folder_is_deleted_stops(emulator):
    pid = daemon_pid(emulator.realm)
    shutil.rmtree(emulator.realm.home)
    eventually(lambda: not alive(pid))


def test_the_control_module_loads_no_heavy_library():
    script = "import sys, onepod.emulator.control; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncssh", "asyncio", "google.protobuf"} & set(loaded)


def test_a_home_that_path_cannot_hold_is_refused(tmp_path):
    with pytest.raises(UsageError, match="ONEPOD_HOME"):
        control.start(Realm(str(tmp_path / "a:b"), emulated=True))


def test_wrong_settings_and_names_are_explained(cloud):
    with pytest.raises(UsageError, match="Did you mean os_login"):
        cloud.configure(oslogin=True)
    with pytest.raises(UsageError, match="number of seconds"):
        cloud.configure(key_delay="long")
    with pytest.raises(NotFoundError):
        cloud.host_home("nothing", 0)


def test_the_api_takes_only_the_token_in_a_private_file(cloud):
    assert Path(Layout(cloud.realm).token).stat().st_mode & 0o777 == 0o600
    assert call(cloud, "GET", f"v2/{QUEUE}").status_code == 200
    for path in (f"v2/{QUEUE}", "emulator/resources"):
        assert call(cloud, "GET", path, token="wrong").status_code == 401


@pytest.mark.parametrize(
    "spec",
    [
        {"node": {**NODE, "acceleratorTipe": "v4-8"}},
        {"node": {**NODE, "acceleratorType": "v5e-4"}},
        {"node": {**NODE, "labels": {"Team": "a"}}},
        {"node": NODE, "multiNodeParams": {"nodeCount": 2}},
        {"node": NODE, "multisliceParams": {"nodeCount": 1}},
    ],
)
def test_a_wrong_request_is_refused_as_the_cloud_would(cloud, spec):
    reply = call(cloud, "POST", f"v2/{QUEUE}?queuedResourceId=a", {"tpu": {"nodeSpec": [spec]}})
    assert reply.json()["error"]["status"] == "INVALID_ARGUMENT"
    assert cloud.resources() == []


def test_v2alpha1_takes_its_own_name_for_multislice(cloud):
    cloud.configure(stock={"us-central2-b": 0})
    path = QUEUE.replace("/p/", "/emulated-project/")
    body = {"tpu": {"nodeSpec": [{"node": NODE, "multiNodeParams": {"nodeCount": 2}}]}}
    assert call(cloud, "POST", f"v2alpha1/{path}?queuedResourceId=a", body).ok
    specs = call(cloud, "GET", f"v2/{path}/a").json()["tpu"]["nodeSpec"]
    assert [spec["nodeId"] for spec in specs] == ["a-0", "a-1"]


def test_an_active_queued_resource_is_deleted_only_by_force(cloud):
    cloud.create()
    path = "v2/" + QUEUE.replace("/p/", "/emulated-project/") + "/pod"
    operation = "v2/" + call(cloud, "DELETE", path).json()["name"]
    assert "when state is ACTIVE" in call(cloud, "GET", operation).json()["error"]["message"]


def test_a_pod_of_128_hosts_starts_and_each_has_its_own_address_and_key(cloud, tmp_path):
    pod = Pod(cloud, tmp_path, type="v4-1024")
    assert len({login.destination for login in pod.logins}) == 128
    assert len({login.host_keys for login in pod.logins}) == 128
    assert pod.output("hostname", 127).endswith("-w-127")
