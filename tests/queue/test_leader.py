"""Who leads the queue and whose decisions stand, with a fake clock and network."""

import pytest
from hypothesis import given, settings, strategies as st

from onepod.agent.election import Election
from onepod.agent.queue.log import QueueLog
from onepod.agent.queue.replicas import Replicas, others
from onepod.protocol import ops
from tests.support.hosts import Network


class Pod(Network):
    def __init__(self, folder, count):
        super().__init__(folder, count, self._answer)
        self.logs = [QueueLog(host.folder) for host in self.hosts[: ops.QUEUE_HOSTS]]
        self.elections, self.replicas, self.full = {}, {}, set()
        for worker in range(len(self.logs)):
            self.restart(worker)

    def restart(self, worker):
        self.off.discard(worker)
        self.elections[worker] = election = Election(worker, self.clock)
        self.replicas[worker] = Replicas(self.hosts[worker], self.logs[worker], {}, election)

    def _answer(self, worker, op, args):
        if op == ops.QUEUE_READ:
            return b"".join(self.logs[worker].lines(args["offset"]))
        if worker in self.full:
            return {"error": "full", "message": ""}
        return {"events": self.logs[worker].add(args["events"])}

    def wait(self, seconds):
        self.now += seconds
        for worker in self.replicas.keys() - self.off:
            for other in others(self.hosts[worker]):
                self.replicas[worker].copy_from(other, bool)

    def leaders(self):
        return [w for w in sorted(self.replicas.keys() - self.off) if self.elections[w].is_leader()]

    def place(self, worker, job):
        """Each scheduler wants the job on its own host. Returns where it is to start, if at all."""
        event = {"kind": "place", "id": job, "attempt": 1, "workers": [worker], "chips": []}
        return [stands["workers"][0] for stands in self.replicas[worker].agree([event])]


@pytest.mark.parametrize(
    ("hosts", "off", "apart", "seconds", "leaders", "deciders"),
    [
        (1, [], [], 0, [0], [0]),
        (4, [], [], 99, [0], [0]),
        (4, [0], [], 0, [1], [1]),
        (4, [0, 1], [], 99, [2], []),
        (4, [], [0], 9, [0], []),
        (4, [], [0], 15, [0, 1], [1]),
        (4, [], [1], 15, [0, 1], [0]),
        (4, [], [2], 15, [0, 2], [0]),
        (4, [], [3], 15, [0], [0]),
        (4, [0], [2], 15, [1, 2], []),
        (2, [0], [], 0, [1], [1]),
        (2, [1], [], 0, [0], [0]),
        (2, [], [0], 15, [0, 1], [0]),
    ],
)
def test_who_leads_and_who_decides(tmp_path, hosts, off, apart, seconds, leaders, deciders):
    pod = Pod(tmp_path, hosts)
    pod.off, pod.apart = set(off), set(apart)
    pod.wait(seconds)
    assert pod.leaders() == leaders
    assert [worker for worker in leaders if pod.place(worker, job=worker)] == deciders


def test_of_two_hosts_one_that_was_silent_before_it_went_off_may_have_decided(tmp_path):
    pod = Pod(tmp_path, 2)
    pod.apart = {0}
    pod.wait(15)
    assert pod.place(0, 1) == [0]
    pod.apart, pod.off = set(), {0}
    pod.wait(15)
    assert (pod.leaders(), pod.place(1, 1)) == ([1], [])
    pod.restart(0)
    pod.wait(1)
    assert (pod.leaders(), pod.place(1, 1)) == ([0], [0])


def test_full_disks_do_not_stop_the_queue(tmp_path):
    pod = Pod(tmp_path, 3)
    pod.full = {1, 2}
    assert pod.place(0, 1) == [0]


@given(st.sampled_from([2, 3, 4]), st.randoms(use_true_random=True))
@settings(max_examples=40)
def test_no_job_gets_two_places_and_all_get_one_when_the_faults_end(tmp_path_factory, hosts, rng):
    pod, places = Pod(tmp_path_factory.mktemp("pod"), hosts), {job: set() for job in range(10)}
    # Two hosts have no majority, so they bear either kind of fault, but not both together.
    faults = ["cut", "power"] if hosts > 2 else [rng.choice(["cut", "power"])]
    for step in range(30):
        fault, worker = rng.choice([*faults, "none"]), rng.randrange(len(pod.logs))
        if fault == "cut":
            pod.apart = rng.choice([set(), {worker}])
        elif fault == "power" and worker in pod.off:
            pod.restart(worker)
        elif fault == "power" and len(pod.running()) > 1:
            pod.off.add(worker)
        if hosts == 2 or rng.random() < 0.7:  # else they act on what they knew before
            pod.wait(rng.choice([1, 15]))
        for leader in pod.leaders():
            places[step // 3].update(pod.place(leader, step // 3))
    pod.apart = set()
    for worker in list(pod.off):
        pod.restart(worker)
    pod.wait(1)
    assert pod.leaders() == [0]
    for job, found in places.items():
        assert len(now := pod.place(0, job)) == 1
        assert found <= set(now)
