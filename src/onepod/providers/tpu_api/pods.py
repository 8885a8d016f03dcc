"""Creates, finds, lists and deletes pods."""

from __future__ import annotations

import fnmatch
import itertools
import logging
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast
from urllib.parse import urlsplit

from onepod.base.polling import polls
from onepod.model.errors import CloudError, NotFoundError, UsageError, ZoneError
from onepod.model.pods import Place, PodInfo
from onepod.providers.base import Request
from onepod.providers.google import labels
from onepod.providers.google.failures import Action, Refusal, still_there
from onepod.providers.google.rest import Call, Client
from onepod.providers.tpu_api.planning import ALPHA, FLEX, PROVIDER, path
from onepod.providers.tpu_api.replies import Node, QueuedResource, short
from onepod.providers.tpu_api.states import Parts, node_names, summarize, template

_QUEUE, _NODES = "queuedResources", "nodes"
_ACCEPT_SECONDS = 600
_DELETE_SECONDS = 3600  # a pod that is being provisioned cannot be deleted until that ends
log = logging.getLogger(__name__)


class Pods:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create(self, request: Request) -> None:
        place = request.place
        query = {"queuedResourceId": place.name, **_request_id()}
        call = Call("POST", urlsplit(request.url).path.lstrip("/"), query, request.body)
        try:
            self._client.operate(_action("create", place), call, _ACCEPT_SECONDS)
        except Refusal as refusal:
            if refusal.status != "ALREADY_EXISTS":
                raise
            self._check_is_repeat(place, cast(QueuedResource, request.body), refusal)

    def describe(self, place: Place) -> PodInfo | None:
        parts = self._find(place)
        return None if parts is None else summarize(place, parts)

    def ready_nodes(self, place: Place) -> Sequence[Node]:
        parts = self._find(place)
        if parts is None:
            raise NotFoundError(f"there is no pod {place.name} in {place.zone}")
        info = summarize(place, parts)
        if info.state != "ready":
            raise CloudError(
                f"{place.name} cannot be reached: its state is {info.state}",
                f"Google says: {info.detail}",
            )
        return parts.nodes

    def discover(self, project: str) -> list[PodInfo]:
        def place_of(resource: Node | QueuedResource) -> Place:
            name = resource["name"]  # it may hold the project's number
            return Place(PROVIDER, project, name.split("/")[3], short(name))

        queue = list(self._list(project, _QUEUE))
        nodes = {place_of(node): node for node in self._list(project, _NODES)}
        pods = []
        for queued in queue:
            place, names = place_of(queued), node_names(queued)
            found = [nodes.get(place._replace(name=name)) for name in names]
            own = [node for node in found if node is not None and _belongs(node, queued)]
            for node in own:
                del nodes[place_of(node)]
            pods.append((place, Parts(queued, names, own)))
        pods += [(place, Parts(None, [place.name], [node])) for place, node in nodes.items()]
        return [summarize(place, parts) for place, parts in pods if _is_marked(parts)]

    def zones(self, project: str, type: str, pattern: str) -> list[str]:
        action = Action(f"list the zones of {project}", project)

        def offers(zone: str) -> bool:
            try:
                place = Place(PROVIDER, project, zone, "")
                return bool(self._client.find(action, path(place, "acceleratorTypes", type)))
            except ZoneError:
                return False

        pages = self._client.pages(action, f"v2/projects/{project}/locations")
        names = (short(zone["name"]) for page in pages for zone in page.get("locations", []))
        zones = fnmatch.filter(names, pattern)
        with ThreadPoolExecutor(8) as pool:
            return list(itertools.compress(zones, pool.map(offers, zones)))

    def delete(self, place: Place) -> None:
        parts = self._find(place)
        if parts is None:
            return
        if parts.queued is not None:
            name = short(parts.queued["name"])
            if others := sorted(set(node_names(parts.queued)) - set(parts.names)):
                raise UsageError(
                    f"{place.name} is one slice of the queued resource {name}",
                    f"Deleting it would also delete {', '.join(others)}. To do that, name {name}.",
                )
            self._remove(place._replace(name=name), _QUEUE)
        for node in parts.nodes:
            self._remove(place._replace(name=short(node["name"])), _NODES)

    def billing_parts(self, place: Place) -> list[list[str]]:
        """None of one slice of somebody's queued resource: `delete` refuses that too."""
        parts = self._find(place)
        if parts is None or parts.queued is None:
            return [[path(place, _NODES, place.name)]] if parts else []
        if set(node_names(parts.queued)) - set(parts.names):
            return []
        return [[path(place, _QUEUE, short(parts.queued["name"])) + "?force=true"]]

    def _remove(self, place: Place, kind: str) -> None:
        """Asks until the cloud agrees, and returns when the resource can no longer be found."""
        action, said = _action("delete", place), ""
        for _ in polls(_DELETE_SECONDS):
            resource = self._get(place, kind)
            if resource is None:
                return
            if (resource.get("state", {}) if kind == _QUEUE else resource).get(
                "state"
            ) == "DELETING":
                continue
            query = {"force": "true", **_request_id()} if kind == _QUEUE else {}
            try:
                call = Call("DELETE", path(place, kind, place.name), query)
                self._client.operate(action, call, _DELETE_SECONDS)
            except Refusal as refusal:
                if refusal.status not in ("FAILED_PRECONDITION", "ABORTED", "NOT_FOUND"):
                    raise
                said = refusal.hints[0]
        raise still_there(place, said)

    def _check_is_repeat(self, place: Place, wanted: QueuedResource, refusal: Refusal) -> None:
        """Passes if what exists is what this same owner asked for earlier."""
        queued = self._queued(place)
        ours = summarize(place, Parts(wanted, (), ()))
        theirs = None if queued is None else summarize(place, Parts(queued, (), ()))
        if queued is None or theirs is None or theirs.owner != ours.owner:
            maker = f"by {theirs.owner}" if theirs and theirs.owner else "without onepod"
            raise UsageError(
                f"the name {place.name} is taken in {place.zone}, by a TPU made {maker}",
                refusal.hints[0],
                f"Choose another name, or use that one: onepod adopt {place.name} "
                f"--zone {place.zone}",
            ) from None
        slices = len(node_names(queued))
        if (theirs.type, slices, theirs.spot) != (ours.type, len(node_names(wanted)), ours.spot):
            kind = f"spot {theirs.type}" if theirs.spot else theirs.type
            kind = f"{slices} x {kind}" if slices > 1 else kind
            raise UsageError(
                f"{place.name} already exists in {place.zone}, as a {kind}",
                f"Choose another name, or delete it first: onepod down {place.name}",
            ) from None

    def _find(self, place: Place) -> Parts | None:
        queued = self._queued(place)
        if queued is not None:
            names = node_names(queued)
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(self._node, [place._replace(name=name) for name in names]))
            return Parts(queued, names, [n for n in found if n is not None and _belongs(n, queued)])
        node = self._node(place)
        if node is None:
            return None
        if maker := node.get("queuedResource"):
            queued = self._queued(place._replace(name=short(maker)))
        return Parts(queued, [place.name], [node])

    def _queued(self, place: Place) -> QueuedResource | None:
        return cast("QueuedResource | None", self._get(place, _QUEUE))

    def _node(self, place: Place) -> Node | None:
        node: Node | None = self._get(place, _NODES)
        return node and self._with_deadline(place, node)

    def _with_deadline(self, place: Place, node: Node) -> Node:
        if FLEX not in node.get("labels", {}):
            return node
        found = self._client.find(_action("look up", place), path(place, _NODES, place.name, ALPHA))
        return {**node, "schedulingConfig": (found or node).get("schedulingConfig", {})}

    def _get(self, place: Place, kind: str) -> Any:
        return self._client.find(_action("look up", place), path(place, kind, place.name))

    def _list(self, project: str, kind: str) -> Iterator[Any]:
        action = Action(f"list the TPUs of {project}", project)
        for page in self._client.pages(action, path(Place(PROVIDER, project, "-", ""), kind)):
            yield from page.get(kind, [])
            if silent := page.get("unreachable"):
                log.warning("pods may be missing: no answer from %s", ", ".join(silent))


def _action(verb: str, place: Place) -> Action:
    return Action(f"{verb} {place.name} in {place.zone}", place.project)


def _request_id() -> dict[str, str]:
    """New for each call, and the same for its retries.

    An id made from the request would make the cloud ignore a pod that is created again soon after
    its deletion.
    """
    return {"requestId": str(uuid.uuid4())}


def _belongs(node: Node, queued: QueuedResource) -> bool:
    """A dead queued resource may name a node that someone else has made since."""
    if maker := node.get("queuedResource"):
        return short(maker) == short(queued["name"])
    return queued.get("state", {}).get("state") == "ACTIVE"


def _is_marked(parts: Parts) -> bool:
    return labels.POD in template(parts).get("labels", {})
