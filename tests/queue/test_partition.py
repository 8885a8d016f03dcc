"""Hosts that are alive, and cannot reach each other."""

from concurrent.futures import Future

import pytest

from onepod.base.threads import spawn
from onepod.emulator import control
from onepod.protocol import ops
from onepod.protocol.channel import Connection
from onepod.protocol.gang_monitor import GangMonitor
from onepod.protocol.node import Node
from onepod.protocol.request import Failure
from tests.queue.test_queue import gate, queue
from tests.queue.test_survival import marks
from tests.support.programs import eventually


def test_the_larger_side_goes_on_the_other_waits_and_nothing_runs_twice(user, tmp_path):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v4-32'\n")
    made = user.json("up", "--no-setup")["created"]
    line = f"echo $ONEPOD_JOB >> {tmp_path}/marks; {gate(tmp_path)}"
    queue(user, "--chips", "4", "-w", "0", "--", line)
    queue(user, "--chips", "4", "-w", "1", "--recover", "--", line)
    eventually(lambda: len(marks(tmp_path)) == 2)
    queue(user, "--chips", "4", "-w", "0,1", "--", line)
    control.inject(user.emulator.realm, "partition", "pod", "0")
    (tmp_path / "go").touch()
    eventually(lambda: "3" in marks(tmp_path), 90)
    eventually(lambda: "cannot reach most of the first three" in user("jobs").stdout)
    assert "job 2 is running: worker 1 does not answer" in user("jobs").stdout
    control.inject(user.emulator.realm, "clear")
    assert [user.json("wait", job)["state"] for job in "123"] == ["succeeded"] * 3
    assert marks(tmp_path) == dict.fromkeys("123", 1)
    assert user.json("ls")[0]["created"] == made


def test_a_job_that_ends_well_on_hosts_that_are_cut_off_is_not_lost(onepod, tmp_path):
    job = queue(onepod, "--", f"{gate(tmp_path)}; echo done")
    control.inject(onepod.emulator.realm, "partition", "pod", "1")
    (tmp_path / "go").touch()
    try:
        assert onepod("logs", "-f", job["id"], "-w", "1").stdout == "done\n"
        assert onepod.json("jobs")[-1]["state"] == "succeeded"
    finally:
        control.inject(onepod.emulator.realm, "clear")


class Peer(Node):
    """A host on which the job ends with `code`, or with None runs until it is stopped."""

    def __init__(self, worker, folder, code, peers, error):
        super().__init__(worker, str(folder))
        self.take_route({**self.route, "mesh": True, "hosts": [{}, {}]})
        self.others, self.error, self.end, self.tries = peers, error, Future(), 0
        if code is not None:
            self.end.set_result({"code": code, "time": 1})

    def dial(self, worker):
        self.tries += 1
        if self.error:
            raise Failure(self.error, "no answer")
        descriptor = self.others[worker]._socket_to_self().detach()
        return Connection(descriptor, descriptor)

    def operation(self, name):
        def answer(request):
            if name == ops.JOB_STOP and not self.end.done():
                self.end.set_result({"code": 143, "time": 1, "stop": request.args["stop"]})
            if name == ops.JOB_WATCH:
                request.send({})
                request.send({"exit": self.end.result()})
                request.cancelled.wait()
            return {}

        return answer


@pytest.mark.parametrize(
    ("workers", "here", "error", "is_cancelled", "at_once"),
    [
        ([1], None, "unreachable", False, None),
        ([0, 1], 0, "unreachable", False, None),
        ([0, 1], None, "unreachable", False, "lost"),
        ([0, 1], 1, "unreachable", False, "lost"),
        ([1], None, "unreachable", True, "lost"),
        ([1], None, "refused", False, "lost"),
    ],
)
def test_a_silent_host_is_lost_only_if_the_job_cannot_have_succeeded(
    tmp_path, workers, here, error, is_cancelled, at_once
):
    peers, judged = [], Future()
    peers += [Peer(0, tmp_path, here, peers, error), Peer(1, tmp_path, 0, peers, "")]
    spawn(GangMonitor(peers[0], "1-1", 0, workers, lambda: is_cancelled).run, judged.set_result)
    if not at_once:
        eventually(lambda: peers[0].tries > 2 or judged.done())
        peers[0].error = ""
    assert judged.result(30)["state"] == (at_once or "succeeded")
