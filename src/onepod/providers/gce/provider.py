"""The provider's methods. Those that need no network load no HTTP library."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from onepod.model.accelerators import parse_accelerator
from onepod.model.errors import UsageError
from onepod.model.pods import Access, Options, Place, PodInfo, PodSpec
from onepod.providers.base import Request, SelfRemoval
from onepod.providers.gce import machines, names, planning
from onepod.providers.google.provider import GoogleProvider

if TYPE_CHECKING:
    from onepod.providers.gce.pods import Pods


class Gce(GoogleProvider):
    def complete(self, spec: PodSpec) -> PodSpec:
        if spec.type:
            series = machines.SERIES.get(parse_accelerator(spec.type).family.name)
            if series is None:
                raise UsageError(f"Compute Engine has no {spec.type}", "Use --provider tpu-api.")
            spec = spec._replace(runtime=spec.runtime.strip() or series.image)
        spec = super().complete(spec)
        planning.check(spec)
        return spec

    def zones(self, spec: PodSpec, pattern: str) -> list[str]:
        machine_type = machines.machine_type(parse_accelerator(spec.type))
        return self._pods.zones(self._project(spec.project), machine_type, pattern)

    def plan(self, spec: PodSpec, owner: str) -> list[Request]:
        return [planning.request(spec, zone, owner) for zone in spec.zones]

    def submit(self, request: Request) -> None:
        self._pods.create(request)

    def check_vanished(self, place: Place) -> None:
        self._pods.check_vanished(place)

    def describe(self, place: Place) -> PodInfo | None:
        place = self._located(place)
        return self._pods.describe(place) if names.is_valid(place.name) else None

    def discover(self, project: str, options: Options = ()) -> list[PodInfo]:
        return self._pods.discover(self._project(project))

    def access(self, info: PodInfo, user_key: str, pod_key: str) -> Access:
        from onepod.providers.gce.access import grant

        api, parts = self._pods.api("get into", info.place), self._pods.ready_parts(info.place)
        return grant(api, self._realm, info.place, parts, user_key, pod_key)

    def self_removal(self, place: Place) -> SelfRemoval | None:
        return self._removal(
            "compute", self._pods.billing_parts(place), "roles/compute.instanceAdmin.v1"
        )

    def delete(self, place: Place) -> None:
        if names.is_valid(place.name):
            self._pods.delete(self._located(place))

    @cached_property
    def _pods(self) -> Pods:
        from onepod.providers.gce.pods import Pods

        return Pods(self._client)
