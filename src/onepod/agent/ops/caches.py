"""Takes entries of the compilation caches from another host, or from the bucket."""

from __future__ import annotations

from onepod.agent.host import Host
from onepod.agent.jobs import caches
from onepod.protocol import messages as m, ops, tree
from onepod.protocol.request import Request


@ops.CACHE_TAKE.handler
def take(host: Host, request: Request[m.Entries, m.Empty, m.Batch]) -> m.Empty:
    copy = tree.Copy(host.caches)
    with copy.stage:
        while True:
            head, data = request.receive()
            copy.take(head, data)
            if head["end"]:
                caches.settle(host, request.args["paths"])
                return {}


@ops.CACHE_FETCH.handler
def fetch(host: Host, request: Request[m.Key]) -> m.Empty:
    caches.fetch(host, request.args["key"])
    return {}
