"""Hosts whose requests are function calls, on a network and a clock that the test controls."""

from onepod.protocol.activity import Activity
from onepod.protocol.call import Reply


class Network:
    """`answer(worker, op, args)` returns a result, or the bytes of a stream that then breaks."""

    def __init__(self, folder, count, answer):
        self.now, self.count, self.answer = 0.0, count, answer
        self.off = set()  # they refuse connections
        self.apart = set()  # they reach only each other
        self.hosts = [Host(self, worker, folder / str(worker)) for worker in range(count)]

    def clock(self):
        return self.now

    def running(self):
        return [worker for worker in range(self.count) if worker not in self.off]

    def error(self, caller, worker):
        if (caller in self.apart) != (worker in self.apart):
            return "unreachable"
        return "refused" if worker in self.off else ""

    def replies(self, caller, worker, op, args):
        error = self.error(caller, worker)
        result = {"error": error, "message": error} if error else self.answer(worker, op, args)
        if isinstance(result, bytes):
            yield Reply(worker, {"secrets": {}}, result, False)
            result = {"error": "broken", "message": ""}
        yield Reply(worker, result, b"", True)


class Host:
    def __init__(self, network, worker, folder):
        folder.mkdir()
        self.peers, self.worker, self.activity = network, worker, Activity()
        self.folder, self.jobs = str(folder), str(folder / "jobs")

    def call(self, op, args, workers):
        return Call([r for w in workers for r in self.peers.replies(self.worker, w, op, args)])

    tell = call


class Call:
    def __init__(self, replies):
        self.pending = replies

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.pending = []

    def __iter__(self):
        return iter(self.pending)

    def receive(self, _timeout):
        return self.pending.pop(0)
