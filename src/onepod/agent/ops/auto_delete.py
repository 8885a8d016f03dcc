"""A pod's deletion of itself: its policy, its permission, and the hosts' reports."""

from __future__ import annotations

import time

from onepod.agent.deletion import auto_delete, policy, unsaved, use
from onepod.agent.host import Host
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Request


@ops.POLICY.handler
def change_policy(host: Host, request: Request[m.DeletionPolicy]) -> m.Prepared:
    policy.change(host, request.args)
    if policy.are_live(mine := policy.read(host)) or mine.get("last_call"):
        auto_delete.of(host)
    return {"mesh": host.route["mesh"]}


@ops.MAY_DELETE.handler
def may_delete(host: Host, request: Request[m.Probe]) -> m.Refused:
    """The URL is of something that does not exist: the cloud checks permission before it looks."""
    from onepod.agent.deletion import cloud

    return cloud.delete(request.args["url"])


@ops.HOST_REPORT.handler
def report(host: Host, request: Request[m.Poll]) -> m.HostReport:
    auto_delete.of(host).was_polled(request.args)
    idle = use.idleness(host)
    first, is_uncopied = "", not request.args["files"]
    for each in unsaved.unsaved(host) if request.args["files"] else ():
        first = first or each.shown
        if is_uncopied := not each.has_older_copy:
            break
    return {
        **idle,
        "seconds": min(time.time() - host.activity.inspected, idle["seconds"]),
        "claim": policy.read(host).get("claim"),
        "unsaved": first,
        "uncopied": is_uncopied,
    }
