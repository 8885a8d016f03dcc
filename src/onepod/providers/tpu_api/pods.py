"""Creates, finds, lists and deletes pods."""

from __future__ import annotations

import json
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from google.cloud import tpu_v2

from onepod.providers.base import Request
from onepod.providers.tpu_api import labels
from onepod.providers.tpu_api.client import TIMEOUT, Client, Services, polls
from onepod.providers.tpu_api.failures import Action, Refusal
from onepod.providers.tpu_api.planning import PROVIDER, parent
from onepod.providers.tpu_api.states import Parts, node_names, short, summarize, template
from onepod.spec.errors import CloudError, NotFoundError, UsageError
from onepod.spec.pods import Place, PodInfo

_ACCEPT_SECONDS = 600
_DELETE_SECONDS = 3600  # a pod that is being provisioned cannot be deleted until that ends
log = logging.getLogger(__name__)


class Pods:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create(self, request: Request) -> None:
        place = request.place
        wanted = tpu_v2.QueuedResource.from_json(json.dumps(request.body))
        # A new id for each call, the same for its retries. An id made from the request would
        # make the cloud ignore a pod that is created again soon after its deletion.
        message = tpu_v2.CreateQueuedResourceRequest(
            parent=parent(place),
            queued_resource_id=place.name,
            queued_resource=wanted,
            request_id=str(uuid.uuid4()),
        )
        try:
            self._client.operate(
                _action("create", place),
                lambda services: services.tpu.create_queued_resource(message, timeout=TIMEOUT),
                _ACCEPT_SECONDS,
            )
        except Refusal as refusal:
            if refusal.status != "ALREADY_EXISTS":
                raise
            self._check_is_repeat(place, wanted, refusal)

    def describe(self, place: Place) -> PodInfo | None:
        parts = self._find(place)
        return None if parts is None else summarize(place, parts)

    def ready_nodes(self, place: Place) -> Sequence[tpu_v2.Node]:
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
        def place_of(resource: Any) -> Place:  # the name may hold the project's number
            return Place(PROVIDER, project, resource.name.split("/")[3], short(resource.name))

        queue = list(self._list(project, "queued_resources"))
        nodes = {place_of(node): node for node in self._list(project, "nodes")}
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

    def delete(self, place: Place) -> None:
        parts = self._find(place)
        if parts is None:
            return
        if parts.queued is not None:
            name = short(parts.queued.name)
            if others := sorted(set(node_names(parts.queued)) - set(parts.names)):
                raise UsageError(
                    f"{place.name} is one slice of the queued resource {name}",
                    f"Deleting it would also delete {', '.join(others)}. To do that, name {name}.",
                )
            self._remove(place._replace(name=name), self._queued, _delete_queued)
        for node in parts.nodes:
            self._remove(place._replace(name=short(node.name)), self._node, _delete_node)

    def _remove(
        self,
        place: Place,
        get: Callable[[Place], Any],
        delete: Callable[[Place, str, Services], Any],
    ) -> None:
        """Asks until the cloud agrees, and returns when the resource can no longer be found."""
        action, said = _action("delete", place), ""
        for _ in polls(_DELETE_SECONDS):
            resource = get(place)
            if resource is None:
                return
            state = getattr(resource.state, "state", resource.state)
            if getattr(state, "name", "") == "DELETING":
                continue
            try:
                send = partial(delete, place, str(uuid.uuid4()))
                self._client.operate(action, send, _DELETE_SECONDS)
            except Refusal as refusal:
                if refusal.status not in ("FAILED_PRECONDITION", "ABORTED", "NOT_FOUND"):
                    raise
                said = refusal.hints[0]
        raise CloudError(
            f"{place.name} in {place.zone} is still there, and may be billing",
            said,
            f"Try again with: onepod down {place.name}",
        )

    def _check_is_repeat(self, place: Place, wanted: Any, refusal: Refusal) -> None:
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
            kind = f"{slices} x " * (slices > 1) + "spot " * theirs.spot + theirs.type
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
        if node.queued_resource:
            queued = self._queued(place._replace(name=short(node.queued_resource)))
        return Parts(queued, [place.name], [node])

    def _queued(self, place: Place) -> tpu_v2.QueuedResource | None:
        name = f"{parent(place)}/queuedResources/{place.name}"
        return self._client.find(
            _action("look up", place),
            lambda services: services.tpu.get_queued_resource(name=name, timeout=TIMEOUT),
        )

    def _node(self, place: Place) -> tpu_v2.Node | None:
        name = f"{parent(place)}/nodes/{place.name}"
        return self._client.find(
            _action("look up", place),
            lambda services: services.tpu.get_node(name=name, timeout=TIMEOUT),
        )

    def _list(self, project: str, kind: str) -> Iterator[Any]:
        """Page by page, so that a retry repeats one page and not the listing."""
        request = {"parent": f"projects/{project}/locations/-", "page_token": ""}
        while True:
            page = self._client.call(
                Action(f"list the TPUs of {project}", project),
                lambda services: getattr(services.tpu, f"list_{kind}")(request, timeout=TIMEOUT),
            )
            yield from getattr(page, kind)
            if page.unreachable:
                log.warning("pods may be missing: no answer from %s", ", ".join(page.unreachable))
            if not page.next_page_token:
                return
            request["page_token"] = page.next_page_token


def _action(verb: str, place: Place) -> Action:
    return Action(f"{verb} {place.name} in {place.zone}", place.project)


def _belongs(node: tpu_v2.Node, queued: tpu_v2.QueuedResource) -> bool:
    """A dead queued resource may name a node that someone else has made since."""
    if node.queued_resource:
        return short(node.queued_resource) == short(queued.name)
    return bool(queued.state.state == tpu_v2.QueuedResourceState.State.ACTIVE)


def _is_marked(parts: Parts) -> bool:
    return labels.POD in template(parts).labels


def _delete_queued(place: Place, request_id: str, services: Services) -> Any:
    name = f"{parent(place)}/queuedResources/{place.name}"
    request = {"name": name, "force": True, "request_id": request_id}
    return services.tpu.delete_queued_resource(request, timeout=TIMEOUT)


def _delete_node(place: Place, request_id: str, services: Services) -> Any:
    return services.tpu.delete_node(name=f"{parent(place)}/nodes/{place.name}", timeout=TIMEOUT)
