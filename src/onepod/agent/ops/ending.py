"""A pod's deletion of itself: its terms, its permission, and the roll that is called for it."""

from __future__ import annotations

import time

from onepod.agent.ending import holdings, terms, use, warden
from onepod.agent.host import Host
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Request


@ops.TERMS.handler
def change_terms(host: Host, request: Request[m.Terms]) -> m.Prepared:
    terms.change(host, request.args)
    if terms.are_live(mine := terms.read(host)) or mine.get("last_call"):
        warden.of(host)
    return {"mesh": host.route["mesh"]}


@ops.MAY_DELETE.handler
def may_delete(host: Host, request: Request[m.Probe]) -> m.Refused:
    """The URL is of something that does not exist: the cloud checks permission before it looks."""
    from onepod.agent.ending import cloud

    return {"refusal": cloud.delete(request.args["url"])}


@ops.STANDING.handler
def standing(host: Host, request: Request[m.Roll]) -> m.Standing:
    warden.of(host).was_called(request.args)
    idle = [use.idleness(host), *use.of_other_versions(host)]
    first, is_exposed = "", not request.args["files"]
    for each in holdings.unsaved(host) if request.args["files"] else ():
        first = first or each.shown
        if is_exposed := not each.has_older_copy:
            break
    return {
        "use": max(each["use"] for each in idle),
        "seconds": min(time.time() - host.activity.weighed, *(each["seconds"] for each in idle)),
        "claim": terms.read(host).get("claim"),
        "unsaved": first,
        "exposed": is_exposed,
    }
