"""The relay tree, with a hundred nodes in this process, joined by socket pairs."""

import os
import socket
from contextlib import suppress

import pytest

from onepod.base.threads import spawn
from onepod.protocol import wire
from onepod.protocol.call import Call
from onepod.protocol.channel import Connection
from onepod.protocol.node import Node
from onepod.protocol.peers import BLOCK
from onepod.protocol.request import Failure

WORKERS = range(100)


class Network:
    def __init__(self, folder):
        self.dead = set()
        self.dialled = []
        self.sockets = []
        self.nodes = {worker: Member(worker, folder, self) for worker in (wire.LINK, *WORKERS)}
        self.nodes[wire.LINK].take_route({"mesh": True, "hosts": [{}] * len(WORKERS)})

    def ask(self, pieces=()):
        with self.nodes[wire.LINK].call("count", {}, WORKERS) as call:
            for piece in (*pieces, b""):
                call.send({}, piece)
            replies = list(call)
        assert sorted(reply.worker for reply in replies) == list(WORKERS)
        return {reply.worker: reply.error or reply.head for reply in replies}


class Member(Node):
    def __init__(self, worker, folder, network):
        super().__init__(worker, folder)
        self._network = network

    def dial(self, worker):
        if worker in self._network.dead:
            raise Failure("refused", "Connection refused")
        near, far = socket.socketpair()
        self._network.dialled.append((self.worker, worker))
        self._network.sockets.append(near)
        theirs, ours = far.detach(), os.dup(near.fileno())
        spawn(self._network.nodes[worker].serve, Connection(theirs, theirs))
        return Connection(ours, ours)

    def operation(self, name):
        def count(request):
            size = 0
            while data := request.receive()[1]:
                size += len(data)
            return {"by": self.worker, "size": size}

        def vote(request):
            agrees = self.worker != request.args["against"]
            request.send({"vote": self.worker % 50} if agrees else {})
            return request.receive()[0]

        return {"count": count, "vote": vote}[name]


@pytest.fixture
def network(tmp_path):
    made = Network(str(tmp_path))
    yield made
    for sock in made.sockets:
        with sock, suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)


def test_every_host_gets_all_the_data_over_a_tree_that_is_built_once(network):
    pieces = [bytes(wire.PIECE)] * 10
    assert network.ask(pieces) == {w: {"by": w, "size": 10 * wire.PIECE} for w in WORKERS}
    network.ask()
    assert sorted(worker for _, worker in network.dialled) == list(WORKERS)
    callers = [caller for caller, _ in network.dialled]
    assert callers.count(wire.LINK) == 1
    assert max(map(callers.count, callers)) < BLOCK + len(WORKERS) / BLOCK


@pytest.mark.parametrize("dead", [{0}, {BLOCK}, {0, 1, BLOCK, BLOCK + 1, 99}])
def test_a_dead_gateway_costs_only_itself(network, dead):
    network.dead = dead
    for _ in range(2):
        assert network.ask() == {
            w: "refused" if w in dead else {"by": w, "size": 0} for w in WORKERS
        }


def test_a_block_whose_first_hosts_are_all_dead_is_reported_and_the_rest_answer(network):
    network.dead = {BLOCK, BLOCK + 1, BLOCK + 2}
    failed = [worker for worker, answer in network.ask().items() if isinstance(answer, str)]
    assert sorted(failed) == list(range(BLOCK, 2 * BLOCK))


@pytest.mark.parametrize("size", [10, wire.PIECE])
def test_data_that_comes_with_the_request_arrives_once(network, size):
    with network.nodes[wire.LINK]._socket_to_self() as sock:
        call = Call(sock, "count", {}, WORKERS, more=True)
        for piece in (bytes(size), b"x", b""):
            call.send({}, piece)
        assert [reply.head["size"] for reply in call] == [size + 1] * len(WORKERS)


def start_vote(network, workers, against=None):
    sock = network.nodes[wire.LINK]._socket_to_self()
    return Call(sock, "vote", {"against": against}, workers, gate=len(workers))


@pytest.mark.parametrize(("mesh", "count"), [(True, 100), (False, 100), (True, 1), (False, 1)])
def test_the_gate_opens_once_with_the_highest_vote(network, mesh, count):
    network.nodes[wire.LINK].route["mesh"] = mesh
    with start_vote(network, range(count)) as call:
        replies = list(call)
    assert not any(reply.done for reply in replies[:count])
    [told] = {tuple(reply.head.items()) for reply in replies[count:]}
    assert dict(told)["highest"] == min(count - 1, 49)


@pytest.mark.parametrize(("against", "dead"), [(77, set()), (None, {0}), (None, {BLOCK})])
def test_one_worker_that_does_not_vote_keeps_the_gate_shut(network, against, dead):
    network.dead = dead
    with start_vote(network, WORKERS, against) as call:
        assert {call.receive().worker for _ in WORKERS} == set(WORKERS)
        call.send({"from": "the caller"})
        assert [reply.head for reply in call] == [{"from": "the caller"}] * (100 - len(dead))
