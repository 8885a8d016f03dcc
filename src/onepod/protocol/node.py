"""One node of the relay tree: it runs the requests that are for it and passes on the rest."""

from __future__ import annotations

import errno
import os
import socket
import sys
import threading
from queue import SimpleQueue
from typing import Any, Callable, Sequence

from onepod.base.threads import spawn
from onepod.protocol import messages as m, ops, wire
from onepod.protocol.activity import Activity
from onepod.protocol.call import Call
from onepod.protocol.channel import Channel, Connection
from onepod.protocol.peers import Peers
from onepod.protocol.relay import Relay
from onepod.protocol.request import Failure, Request
from onepod.protocol.requests_seen import RequestsSeen
from onepod.protocol.wire import Frame


class Node:
    """The agent on a host and the link process on the user's machine are both nodes."""

    def __init__(self, worker: int, folder: str) -> None:
        self.worker = worker
        self.folder = folder
        self.route: m.Route = {"pod": "", "mesh": False, "hosts": [], "key": "", "public_key": ""}
        self.activity = Activity()
        self.requests = RequestsSeen(folder)
        self.peers = Peers(worker, self._connect)
        self.callers: set[Connection] = set()
        self.stopping = threading.Event()

    def dial(self, worker: int) -> Connection:
        """A new connection to another host's agent, not yet being read."""
        raise NotImplementedError

    def operation(self, name: str) -> Callable[[Request[Any, Any, Any]], m.Empty]:
        raise NotImplementedError

    def take_route(self, route: m.Route) -> None:
        self.route = route
        self.peers.count = len(route["hosts"])

    def call(
        self,
        op: ops.Op[m.A, m.R, m.H, m.D],
        args: m.Given[m.A],
        workers: Sequence[int],
        **envelope: m.Unpack[m.Envelope],
    ) -> Call[m.R, m.H, m.D]:
        """Makes a request from this node."""
        return Call(self._socket_to_self(), op, args, workers, **envelope)

    def tell(self, op: ops.Op[m.A], args: m.Given[m.A], workers: Sequence[int]) -> None:
        """Makes a request and waits for its end, whatever that is."""
        if workers:
            with self.call(op, args, workers) as call:
                list(call)

    def serve(self, connection: Connection, from_user: bool = False) -> None:
        """Answers requests until the connection ends.

        A user's command that hangs up is over, so what it started is cancelled. Between nodes a
        hang-up may be a passing fault of the network.
        """

        def on_frame(number: int, frame: Frame) -> None:
            if frame.kind == wire.ROUTE:
                self.take_route(wire.decode(frame.head))
                return
            head: m.Open = wire.decode(frame.head)
            channel = Channel(connection, number, SimpleQueue(), head["window"], wire.WINDOW)
            if from_user and not head["args"].get("keep"):
                channel.watch(lambda: cancel_if_hung_up(channel))
            connection.channels[number] = channel
            spawn(self._handle, channel, head)

        def cancel_if_hung_up(channel: Channel) -> None:
            channel.cancelled |= connection.closed

        connection.run(on_frame)

    def _handle(self, channel: Channel, head: m.Open) -> None:
        try:
            if head["protocol"] != wire.PROTOCOL and head["op"] != ops.LINK_STOP:
                raise Failure("upgraded", "onepod was upgraded while this program ran")
            if head["workers"] == [self.worker] and "gate" not in head:
                self._run(channel, head)
            else:
                direct = head.get("direct", not self.route["mesh"])
                Relay(self.peers, channel, head, direct).run()
        except Exception as error:
            channel.send([_failure(worker, error) for worker in head["workers"]])
            channel.end()

    def _run(self, channel: Channel, head: m.Open) -> None:
        if head.get("confirm"):  # the operation itself may have nothing to say for hours
            channel.send([Frame(wire.DATA, self.worker, wire.encode({"reached": True}))])
        once = head["op"] in ops.TABLE and ops.TABLE[head["op"]].once
        request = self.requests.admit(self.worker, head, channel, once)
        if request is None:
            return
        try:
            with self.activity.during(head["op"]):
                result = self.operation(head["op"])(request)
            last = Frame(wire.DONE, self.worker, wire.encode(result))
        except Exception as error:
            last = _failure(self.worker, error)
        request.finish(last)
        self.requests.close(request)

    def _connect(self, worker: int) -> Connection:
        if worker == self.worker:
            descriptor = self._socket_to_self().detach()
            connection = Connection(descriptor, descriptor)
        else:
            try:
                connection = self.dial(worker)
            except OSError as error:
                raise Failure("unreachable", str(error)) from error
            connection.write(wire.pack(0, Frame(wire.ROUTE, head=wire.encode(self.route))))
        spawn(connection.run)
        return connection

    def _socket_to_self(self) -> socket.socket:
        near, far = socket.socketpair()
        descriptor = far.detach()
        spawn(self.serve, Connection(descriptor, descriptor))
        return near


def _failure(worker: int, error: Exception) -> Frame:
    if isinstance(error, Failure):
        return wire.failure(worker, error.kind, str(error))
    if isinstance(error, OSError) and error.errno:
        where = f": {error.filename}" if error.filename else ""
        kind = "full" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "failed"
        return wire.failure(worker, kind, os.strerror(error.errno) + where)
    sys.excepthook(type(error), error, error.__traceback__)  # into the agent's log
    return wire.failure(worker, "failed", f"a fault in onepod's agent: {error!r}")
