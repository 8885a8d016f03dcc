"""The provider's methods. Those that need no network load no HTTP library."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from onepod.model.errors import UsageError
from onepod.model.pods import Access, Options, Place, PodInfo, PodSpec
from onepod.providers.base import Request, SelfRemoval
from onepod.providers.google.provider import GoogleProvider
from onepod.providers.tpu_api import planning

if TYPE_CHECKING:
    from onepod.providers.tpu_api.pods import Pods


class TpuApi(GoogleProvider):
    def complete(self, spec: PodSpec) -> PodSpec:
        if "/reservationBlocks/" in spec.reservation:
            raise UsageError(
                "the TPU API cannot ask for one block of a reservation",
                "Give the reservation's name alone, or use --provider gce.",
            )
        return super().complete(spec)

    def zones(self, spec: PodSpec, pattern: str) -> list[str]:
        return self._pods.zones(self._project(spec.project), spec.type, pattern)

    def plan(self, spec: PodSpec, owner: str) -> list[Request]:
        return [planning.request(spec, zone, owner) for zone in spec.zones]

    def submit(self, request: Request) -> None:
        self._pods.create(request)

    def describe(self, place: Place) -> PodInfo | None:
        return self._pods.describe(self._located(place))

    def discover(self, project: str, options: Options = ()) -> list[PodInfo]:
        return self._pods.discover(self._project(project))

    def access(self, info: PodInfo, user_key: str, pod_key: str) -> Access:
        from onepod.providers.tpu_api.access import grant

        nodes = self._pods.ready_nodes(info.place)
        return grant(self._client, self._cloud, info.place, nodes, user_key, pod_key)

    def self_removal(self, place: Place) -> SelfRemoval | None:
        return self._removal("tpu", self._pods.billing_parts(place), "roles/tpu.admin")

    def delete(self, place: Place) -> None:
        self._pods.delete(self._located(place))

    @cached_property
    def _pods(self) -> Pods:
        from onepod.providers.tpu_api.pods import Pods

        return Pods(self._client)
