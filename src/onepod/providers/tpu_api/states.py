"""Reads a queued resource and its nodes as one pod. Pure functions over Google's messages."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.cloud import tpu_v2

from onepod.providers.tpu_api import labels
from onepod.providers.tpu_api.client import failure_of
from onepod.providers.tpu_api.failures import cause
from onepod.spec.pods import Host, Place, PodInfo, PodState

_QUEUE_STATES: dict[str, PodState] = {
    "STATE_UNSPECIFIED": "queued",
    "CREATING": "queued",
    "ACCEPTED": "queued",
    "WAITING_FOR_RESOURCES": "queued",
    "PROVISIONING": "creating",
    "ACTIVE": "ready",
    "SUSPENDING": "preempted",
    "SUSPENDED": "preempted",
    "FAILED": "failed",
    "DELETING": "deleting",
}
# "creating" is whatever becomes ready if left alone; "failed" is whatever does not.
_NODE_STATES: dict[str, PodState] = {
    "STATE_UNSPECIFIED": "creating",
    "UNKNOWN": "creating",
    "CREATING": "creating",
    "STARTING": "creating",
    "RESTARTING": "creating",
    "REIMAGING": "creating",
    "REPAIRING": "creating",
    "UNHIDING": "creating",
    "READY": "ready",
    "PREEMPTED": "preempted",
    "TERMINATED": "preempted",
    "STOPPING": "failed",
    "STOPPED": "failed",
    "HIDING": "failed",
    "HIDDEN": "failed",
    "DELETING": "deleting",
}
_WORST_FIRST: tuple[PodState, ...] = ("preempted", "failed", "deleting", "creating", "ready")
_FAMILIES = {"V5LITE_POD": ("v5litepod", 1), "V6E": ("v6e", 1)}  # the others count cores


class Parts(NamedTuple):
    """What the cloud holds of one pod."""

    queued: tpu_v2.QueuedResource | None
    names: Sequence[str]  # of the nodes that it should have, in slice order
    nodes: Sequence[tpu_v2.Node]  # those of them that exist


def short(name: str) -> str:
    return name.rpartition("/")[2]


def node_names(queued: tpu_v2.QueuedResource) -> list[str]:
    """In slice order. A multislice request comes back as it was sent, or as a spec a slice."""
    names = []
    for spec in queued.tpu.node_spec:
        prefix = spec.multislice_params.node_id_prefix or short(queued.name)
        numbered = [f"{prefix}-{n}" for n in range(spec.multislice_params.node_count)]
        names += numbered or [spec.node_id or short(queued.name)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name))


def endpoints(node: tpu_v2.Node) -> list[tpu_v2.NetworkEndpoint]:
    """One for each host. A host on several networks has one on each, the main one first."""
    return list(node.network_endpoints)[:: max(1, len(node.network_configs))]


def hosts(nodes: Sequence[tpu_v2.Node]) -> tuple[Host, ...]:
    found = [(n, e.ip_address) for n, node in enumerate(nodes) for e in endpoints(node)]
    return tuple(Host(worker, number, address) for worker, (number, address) in enumerate(found))


def template(parts: Parts) -> tpu_v2.Node:
    """A node that shows the pod's type and labels, even before there is any."""
    specs = parts.queued.tpu.node_spec if parts.queued is not None else []
    return next(iter([*parts.nodes, *(spec.node for spec in specs)]), tpu_v2.Node())


def summarize(place: Place, parts: Parts) -> PodInfo:
    queued, nodes, sample = parts.queued, parts.nodes, template(parts)
    born: Any = (sample if queued is None else queued).create_time
    created = born.timestamp() if born else 0.0
    times: list[Any] = [node.create_time for node in nodes]
    info = PodInfo(
        place=place,
        state="ready",
        type=_type(sample),
        hosts=hosts(nodes) if len(nodes) == len(parts.names) else (),
        uid=str(sample.id) if queued is None else f"{place.zone}-{round(created * 1e6)}",
        created=created,
        running_since=min((made.timestamp() for made in times if made), default=0.0),
        owner=labels.owner_of(sample.labels),
        spot=(queued is not None and "spot" in queued)
        or sample.scheduling_config.spot
        or sample.scheduling_config.preemptible,
        symptoms=tuple(_symptoms(nodes)),
    )
    if queued is not None:
        info = _with_queue_state(info, queued.state)
    return _with_node_states(info, parts) if info.state == "ready" else _with_upkeep(info, nodes)


def _with_queue_state(info: PodInfo, state: tpu_v2.QueuedResourceState) -> PodInfo:
    word = _word(state.state)
    info = info._replace(state=_QUEUE_STATES.get(word, "queued"), detail=word)
    if word == "FAILED":
        failure = failure_of(state.failed_data.error)
        detail = f"{word}: {failure.message}" if failure.message else word
        return info._replace(detail=detail, cause=cause(failure))
    if word == "WAITING_FOR_RESOURCES":
        return info._replace(cause="capacity")
    if info.state == "preempted" and _word(state.state_initiator) == "USER":
        state_now: PodState = "deleting" if word == "SUSPENDING" else "failed"
        return info._replace(state=state_now, detail=f"{word}: a user deleted its nodes")
    return info


def _with_node_states(info: PodInfo, parts: Parts) -> PodInfo:
    if len(parts.nodes) < len(parts.names):  # the queued resource has not caught up yet
        return info._replace(state="creating", detail="ACTIVE, but a node is missing")
    if not parts.nodes:
        return info._replace(state="failed", detail="ACTIVE, but it has no nodes")
    worst = min(parts.nodes, key=lambda node: _WORST_FIRST.index(_node_state(node)))
    detail = ": ".join(filter(None, [_word(worst.state), worst.health_description]))
    state = _node_state(worst)
    if state == "ready" and not all(node.network_endpoints for node in parts.nodes):
        state = "creating"
    return _with_upkeep(info._replace(state=state, detail=detail), parts.nodes)


def _with_upkeep(info: PodInfo, nodes: Sequence[tpu_v2.Node]) -> PodInfo:
    words = {_word(value) for node in nodes for value in (node.state, node.health)}
    if words & {"REPAIRING", "UNHEALTHY_MAINTENANCE"}:
        return info._replace(cause="maintenance")
    return info


def _node_state(node: tpu_v2.Node) -> PodState:
    return _NODE_STATES.get(_word(node.state), "creating")


def _type(node: tpu_v2.Node) -> str:
    if node.accelerator_type or not node.accelerator_config.topology:
        return str(node.accelerator_type)
    word = _word(node.accelerator_config.type_)
    family, size = _FAMILIES.get(word, (word.lower(), 2))
    for side in re.findall(r"\d+", node.accelerator_config.topology):
        size *= int(side)
    return f"{family}-{size}"


def _symptoms(nodes: Sequence[tpu_v2.Node]) -> list[str]:
    lines, first = [], 0
    for node in nodes:
        for symptom in node.symptoms:
            worker = symptom.worker_id
            where = f" on worker {first + int(worker)}" if worker.isdecimal() else ""
            lines.append(f"{_word(symptom.symptom_type)}{where}: {symptom.details}".rstrip(": "))
        first += len(endpoints(node))
    return lines


def _word(value: object) -> str:
    """An enum's name. A value newer than the library arrives as a bare number."""
    return str(getattr(value, "name", value))
