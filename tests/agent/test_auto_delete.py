"""Which host deletes the pod and when, with a fake clock and network."""

import pytest
from hypothesis import given, settings, strategies as st

from onepod.agent.deletion import policy
from onepod.agent.deletion.auto_delete import AutoDelete
from onepod.protocol import ops
from tests.support.hosts import Network


class Pod(Network):
    """It is past its idle timeout, but for what the test puts in these sets of workers."""

    def __init__(self, folder, count, bucket):
        super().__init__(folder, count, self._answer)
        self.busy, self.holding, self.failing = set(), set(), set()
        self.policy = {"uid": "u", "calls": [["url"]], "idle_timeout": 60, "bucket": bucket}
        self.agents = [AutoDelete(host, self.clock) for host in self.hosts]
        for host in self.hosts:
            policy.change(host, self.policy)
            host.activity.last = 0
        self.policy = policy.read(self.hosts[0])

    def _answer(self, worker, op, args):
        if op == ops.UPLOAD:
            if worker in self.failing:
                return {"error": "failed", "message": "no access"}
            self.holding.discard(worker)
            return {"files": 0}
        self.agents[worker].was_polled(args)
        holds = args["files"] and worker in self.holding
        return {
            "use": "job 1" if worker in self.busy else "",
            "seconds": 0 if worker in self.busy else 1e6,
            "claim": None,
            "unsaved": "~/weights" if holds else "",
            "uncopied": holds or not args["files"],
        }

    def wait(self, seconds, step=1):
        """The first worker to delete the pod in that time and its record, or None."""
        for _ in range(0, seconds, step):
            self.now += step
            for worker in self.running():
                if record := self.agents[worker].step(self.policy):
                    return worker, record
        return None


@pytest.mark.parametrize(
    ("bucket", "facts", "deleter", "earliest", "why"),
    [
        ("", {}, 0, 0, ""),
        ("", {"busy": {2}}, None, 0, ""),
        ("", {"holding": {1}}, None, 0, "only it has ~/weights on worker 1"),
        ("", {"off": {0}}, None, 0, "worker 0 did not answer"),
        ("gs://b", {"holding": {1}}, 0, 0, ""),
        ("gs://b", {"holding": {1}, "failing": {1}}, None, 0, "not all is in the bucket"),
        ("gs://b", {"off": {2}}, 0, 15, ""),
        ("gs://b", {"off": {0}}, 1, 15, ""),
        ("gs://b", {"off": {0, 1}}, 2, 15, ""),
        ("gs://b", {"off": {0}, "holding": {0}}, None, 0, "worker 0 did not answer"),
        ("gs://b", {"off": {0}, "busy": {2}}, None, 0, ""),
        ("gs://b", {"apart": {2}}, 0, 300, ""),
        ("gs://b", {"apart": {2}, "busy": {1}}, None, 0, "workers 0,1 did not answer"),
        ("gs://b", {"apart": {0}, "holding": {0}, "busy": {0}}, None, 0, "worker 0 did not answer"),
    ],
)
def test_who_deletes_an_idle_pod_and_how_soon(
    tmp_path, capsys, bucket, facts, deleter, earliest, why
):
    pod = Pod(tmp_path, 3, bucket)
    pod.busy, pod.holding = {0}, set(facts.get("holding", ()))
    assert not pod.wait(5)
    vars(pod).update({"busy": set(), **facts})
    assert not pod.wait(earliest)
    worker, record = pod.wait(20) or pod.wait(400 * (deleter is None), 10) or (None, None)
    assert worker == deleter
    assert why in capsys.readouterr().err
    if record:
        assert any("No answer came" in loss for loss in record["losses"]) == bool(earliest)


def test_a_host_that_never_answered_is_never_given_up(tmp_path):
    pod = Pod(tmp_path, 2, "gs://b")
    pod.off = {0}
    assert not pod.wait(1000, 10)


@given(st.integers(1, 4), st.sampled_from(["", "gs://b"]), st.randoms(use_true_random=True))
@settings(max_examples=40)
def test_no_fault_loses_a_file_and_the_pod_goes_when_all_is_well(
    tmp_path_factory, hosts, bucket, rng
):
    pod = Pod(tmp_path_factory.mktemp("pod"), hosts, bucket)
    pod.busy, pod.holding = {0}, {w for w in range(hosts) if rng.random() < 0.5}
    for _ in range(15):
        rng.choice([pod.off, pod.apart, pod.busy, pod.failing]).symmetric_difference_update(
            {rng.randrange(hosts)}
        )
        if deleted := pod.wait(*rng.choice([(5, 1), (400, 100)])):
            silent = {worker for worker in range(hosts) if pod.error(deleted[0], worker)}
            assert not pod.holding
            assert pod.busy <= silent
            assert bool(deleted[1]["losses"]) == bool(silent)
            assert bucket or not silent
            assert 2 * len(silent - pod.off) <= hosts
            return
    pod.off, pod.apart, pod.busy, pod.failing = set(), set(), set(), set()
    assert bool(pod.wait(5)) == bool(bucket or not pod.holding)
