"""The provider's methods. Those that need no network load no HTTP library."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from onepod.model.pods import Access, Options, Place, PodInfo, PodSpec
from onepod.model.realm import Realm
from onepod.providers.base import Provider, Request
from onepod.providers.google import checks
from onepod.providers.google.cloud import get_cloud
from onepod.providers.tpu_api import planning

if TYPE_CHECKING:
    from onepod.providers.google.rest import Client
    from onepod.providers.tpu_api.pods import Pods


class TpuApi(Provider):
    def __init__(self, realm: Realm) -> None:
        self._cloud = get_cloud(realm)

    def complete(self, spec: PodSpec) -> PodSpec:
        zones = spec.zones or tuple(filter(None, [self._cloud.default_zone()]))
        project = spec.project or self._cloud.default_project()
        return checks.complete(spec._replace(project=project, zones=zones))

    def zones(self, spec: PodSpec, pattern: str) -> list[str]:
        project = checks.project(spec.project or self._cloud.default_project())
        return self._pods.zones(project, spec.type, pattern)

    def plan(self, spec: PodSpec, owner: str) -> list[Request]:
        return [planning.request(spec, zone, owner) for zone in spec.zones]

    def submit(self, request: Request) -> None:
        self._pods.create(request)

    def describe(self, place: Place) -> PodInfo | None:
        return self._pods.describe(self._located(place))

    def discover(self, project: str, options: Options = ()) -> list[PodInfo]:
        return self._pods.discover(checks.project(project or self._cloud.default_project()))

    def access(self, info: PodInfo, user_key: str, pod_key: str) -> Access:
        from onepod.providers.tpu_api.access import grant

        nodes = self._pods.ready_nodes(info.place)
        return grant(self._client, self._cloud, info.place, nodes, user_key, pod_key)

    def delete(self, place: Place) -> None:
        self._pods.delete(self._located(place))

    def _located(self, place: Place) -> Place:
        return place._replace(
            project=checks.project(place.project or self._cloud.default_project()),
            zone=checks.zone(place.zone or self._cloud.default_zone()),
            name=checks.existing_name(place.name),
        )

    @cached_property
    def _client(self) -> Client:
        from onepod.providers.google.rest import Client

        return Client(self._cloud)

    @cached_property
    def _pods(self) -> Pods:
        from onepod.providers.tpu_api.pods import Pods

        return Pods(self._client)
