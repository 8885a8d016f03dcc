"""The relay tree with 1,024 agents.

The hub is a process of its own, so that its memory can be read. The link and the other agents are
threads of this process, joined by sockets with no SSH.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from onepod.base import sockets
from onepod.base.threads import spawn
from onepod.protocol import wire
from onepod.protocol.channel import Connection
from onepod.protocol.node import Node

AGENTS = 1024


class Member(Node):
    """Answers with its parent, which is how the depth is found."""

    def __init__(self, worker, folder):
        super().__init__(worker, folder)
        self.parent = None

    def dial(self, worker):
        sock = sockets.connect(f"{self.folder}/{'hub' if worker == 0 else 'rest'}")
        sock.sendall(b"%5d%5d" % (self.worker, worker))
        descriptor = sock.detach()
        return Connection(descriptor, descriptor)

    def operation(self, name):
        def take(request):
            while request.args["data"] and request.receive()[1]:
                pass
            return {"parent": self.parent}

        return take


def serve(listener, folder):
    for sock in sockets.accepted(listener):
        numbers = sock.recv(10, socket.MSG_WAITALL)
        node = Member(int(numbers[5:]), folder)
        node.parent = int(numbers[:5])
        descriptor = sock.detach()
        spawn(node.serve, Connection(descriptor, descriptor))


def measure(folder):
    """In a process of its own, which takes its thousands of threads with it."""
    folder.mkdir()
    argv = [sys.executable, "-m", "benchmarks.tree", folder]
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)


def main(folder):
    hub_listener, listener = sockets.listen(f"{folder}/hub"), sockets.listen(f"{folder}/rest")
    if (hub := os.fork()) == 0:
        serve(hub_listener, folder)
    try:
        spawn(serve, listener, folder)
        print(json.dumps(_survey(folder, hub)), flush=True)
    finally:
        os.kill(hub, 9)


def _survey(folder, hub):
    link = Member(wire.LINK, folder)
    host = {"address": "127.0.0.1", "slice": 0, "user": "u", "port": 0, "keys": ["k" * 80]}
    link.take_route({"mesh": True, "hosts": [host] * AGENTS})

    def ask(pieces=0):
        began = time.perf_counter()
        with link.call("take", {"data": bool(pieces)}, range(AGENTS)) as call:
            for data in [bytes(wire.PIECE)] * pieces + [b""] * bool(pieces):
                call.send({}, data)
            parents = {reply.worker: reply.head["parent"] for reply in call}
        return parents, time.perf_counter() - began

    parents, _ = ask()
    parents[0] = wire.LINK  # the hub gives its own share to itself
    frames, counting, feed = Counter(), threading.Lock(), wire.Decoder.feed

    def count(decoder, chunk):
        found = feed(decoder, chunk)
        with counting:
            frames[decoder] += len(found)
        return found

    seconds = sorted(ask()[1] for _ in range(5))[2]
    wire.Decoder.feed = count
    ask()
    wire.Decoder.feed = feed
    ask(pieces=40)

    def depth(worker):
        return 0 if worker == 0 else 1 + depth(parents[worker])

    status = Path(f"/proc/{hub}/status").read_text()
    return {
        "agents": len(parents),
        "depth": max(map(depth, parents)),
        "children": max(Counter(parents.values()).values()),
        # What the hub reads is not seen from here: the request, and every agent's reply.
        "messages": sum(frames.values()) + 1 + AGENTS,
        "request": seconds,
        "hub": int(status.partition("VmHWM:")[2].split()[0]) * 1024,
    }


if __name__ == "__main__":
    main(sys.argv[1])
