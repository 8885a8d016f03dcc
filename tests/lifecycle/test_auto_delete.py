"""A pod deletes itself, with nothing running on the user's machine.

Each waits some seconds for the user's machine first, so the pods of one test wait together.
"""

from pathlib import Path

from onepod.base.storage import Storage
from onepod.emulator import control
from tests.support.laptop import close_laptop, on_another_machine
from tests.support.programs import eventually

BUCKET = ("--bucket", "gs://runs")


def names(user):
    return {
        r.name.partition("-")[0]
        for r in user.emulator.resources()
        if r.state != "READY" or r.kind == "node"
    }


def start(user, pod, line, *flags):
    """The job waits for the file `go`."""
    gate = f"touch ~/.begun; until [ -e {user.folder.parent}/go ]; do sleep 0.05; done"
    said = user("run", "-p", pod, "-d", *flags, "--", f"{gate}; {line}").stderr
    eventually((user.emulator.host_home(pod, 0) / ".begun").exists)
    return said


# Assumes: A host can delete its own node, queued resource or group with its account's token.
# Source: reports, for instances and nodes; none for the rest, which `selftest` tries.
def test_down_and_idle_timeout_are_kept_by_the_pod_as_far_as_nothing_is_lost(user, tmp_path):
    pods = {
        "done": ("--type", "v4-16", *BUCKET),
        "sliced": ("--type", "tpu7x-16", *BUCKET),
        "bucketless": ("--type", "v4-8"),
        "idle": ("--type", "v4-8"),
        "holding": ("--type", "v4-8"),
        "hubless": ("--type", "v4-16", *BUCKET),
    }
    for name, flags in pods.items():
        user("up", name, "--no-setup", *flags)
    line = "echo $ONEPOD_WORKER | tee weights; [ $ONEPOD_WORKER = 0 ] || { echo oh >&2; exit 3; }"
    assert "awake" not in start(user, "done", line, "--down")
    start(user, "sliced", "echo fine", "--down")
    assert "waits for this machine" in start(user, "bucketless", "echo 1 > weights", "--down")
    start(user, "hubless", "sleep 600", "--down")
    for name, line in (("idle", "true"), ("holding", "echo 1 > weights")):
        start(user, name, line)
        user("up", name, "--no-setup", "--idle-timeout", "1s")
    close_laptop(user.emulator.realm)
    control.inject(user.emulator.realm, "kill-host", "hubless", "0")
    (tmp_path / "go").touch()
    eventually(lambda: names(user) == {"bucketless", "holding"}, 90)
    log = user.emulator.host_home("holding", 0) / ".onepod/pods/holding-0/agent.log"
    eventually(lambda: "only it has ~/project/weights" in log.read_text())

    user.write("onepod.toml", "[pod]\nbucket = 'gs://runs'\n")
    for machine in ({}, on_another_machine(user, tmp_path / "other")):
        [job] = user.json("jobs", "done", **machine)
        assert (job["state"], job["exit_code"], job["supervisor"]) == ("failed", 3, "")
        assert user("logs", "-p", "done", "-w", "1", **machine).stdout == "1\n"
        assert "[1] oh" in user("wait", "-p", "done", code=3, **machine).stderr
    said = user("jobs", "done", **machine).stderr
    assert "done deleted itself" in said
    store = Storage(control.exports(user.emulator.realm)["STORAGE_EMULATOR_HOST"], str)
    folder = said.partition("Saved in ")[2].split()[0]
    assert store.get(f"{folder}/worker-1/project/weights") == b"1\n"

    said = user("logs", "-f", "-p", "hubless").stderr
    assert "No answer came from worker 0" in said
    assert "was lost" in said
    assert user.json("wait", "-p", "sliced")["state"] == "succeeded"
    user("wait", "-p", "bucketless")
    assert list(Path(user.emulator.realm.runs_folder("bucketless")).rglob("weights"))
    assert {resource.name for resource in user.emulator.resources()} == {"holding"}


# Assumes: A `DELETE` of a name that does not exist gets 404 with the permission, and 403 without.
# Source: AIP-135.
def test_up_says_when_the_pod_may_not_delete_itself(user):
    flags = ("--no-setup", "--type", "v4-8", "--idle-timeout", "1h")
    assert "cannot delete itself" not in user("up", "pod", *flags).stderr
    user.emulator.configure(hosts_denied=["tpu.nodes.delete"])
    said = user("up", "pod", *flags).stderr
    assert "pod cannot delete itself" in said
    assert "roles/tpu.admin" in said
