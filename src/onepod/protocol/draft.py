"""Makes a job's record from its draft, in the same way on hosts and on the user's machine."""

from __future__ import annotations

from onepod.protocol.wire import Json


def completed(args: Json, go: Json, mesh: bool) -> Json:
    """`go` is what the gate says. Each host's vote is the lowest id that it has not used."""
    draft = args["draft"]
    now = {"id": max(draft["id"], go["highest"]), "started": go["time"], "mesh": mesh}
    return {**draft, **now, **args["fixed"]}
