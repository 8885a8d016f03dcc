"""The emulator's own endpoints, which `onepod.emulator.control` calls."""

from __future__ import annotations

import json

from onepod.emulator.api.routes import Route
from onepod.emulator.api.tpu import TpuService
from onepod.emulator.cloud.errors import ApiError
from onepod.emulator.cloud.faults import Faults
from onepod.emulator.cloud.messages import Node
from onepod.emulator.cloud.queue import Queue
from onepod.emulator.cloud.state import Cloud, zone_of
from onepod.emulator.web import Request
from onepod.model.errors import UsageError


class ControlService:
    def __init__(self, cloud: Cloud, queue: Queue, tpu: TpuService) -> None:
        self._cloud, self._queue, self._tpu = cloud, queue, tpu
        self._faults = Faults(cloud, queue)

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/emulator/resources", "", self._resources),
            Route("GET", "/emulator/homes", "", self._homes),
            Route("GET", "/emulator/requests", "", lambda _: list(self._tpu.create_requests)),
            Route("POST", "/emulator/settings", "", self._configure),
            Route("POST", "/emulator/faults", "", self._inject),
        ]

    def _resources(self, request: Request) -> object:
        rows = [("queued-resource", name, e.state) for name, e in self._queue.entries.items()]
        for name, node in self._cloud.nodes.items():
            rows.append(("node", name, Node.State.Name(node.message.state)))
        return [(kind, _short(name), zone_of(name), state) for kind, name, state in rows]

    def _homes(self, request: Request) -> object:
        groups = [(name, self._queue.nodes(entry)) for name, entry in self._queue.entries.items()]
        groups += [(name, [node]) for name, node in self._cloud.nodes.items()]
        return [
            (_short(name), [str(machine.me.home) for node in nodes for machine in node.machines])
            for name, nodes in groups
        ]

    def _inject(self, request: Request) -> object:
        order = json.loads(request.body)
        getattr(self._faults, order["kind"].replace("-", "_"))(*order["values"])
        return {}

    def _configure(self, request: Request) -> object:
        try:
            self._cloud.configure(self._cloud.settings.changed(dict(json.loads(request.body))))
        except (UsageError, ValueError, TypeError) as error:
            raise ApiError("INVALID_ARGUMENT", str(error)) from None
        return self._cloud.settings._asdict()


def _short(name: str) -> str:
    return name.rpartition("/")[2]
