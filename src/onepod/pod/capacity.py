"""Gets a pod from a provider: asks in every zone, keeps the first, withdraws the rest."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence

from onepod.providers.base import Provider, Request
from onepod.spec.durations import format_duration
from onepod.spec.errors import (
    AccessError,
    CapacityError,
    CloudError,
    OnepodError,
    QuotaError,
    UsageError,
)
from onepod.spec.pods import Place, PodInfo, PodSpec
from onepod.spec.progress import Progress

_SLOWEST_POLL_SECONDS = 10.0


def acquire(
    provider: Provider,
    spec: PodSpec,
    owner: str,
    requests: Sequence[Request],
    waiting: Iterable[Place],
    progress: Progress,
) -> PodInfo:
    """Sends `requests`, and waits for them and for those already `waiting`.

    However this ends, at most the pod that it returns is left.
    """
    asked = list(waiting)
    refusals: dict[Place, OnepodError] = {}
    try:
        for request in requests:
            progress.waiting(f"asking for a {spec.type} in {request.place.zone}")
            asked.append(request.place)  # first: the reply may be lost, or interrupted
            try:
                provider.submit(request)
            except (QuotaError, CapacityError) as error:
                refusals[request.place] = error
            except (AccessError, UsageError):  # it was turned away, so there is nothing to withdraw
                asked.pop()
                raise
        winner = _wait(provider, spec, asked, refusals, progress)
        asked.remove(winner.place)
        return winner
    finally:
        withdraw(provider, owner, asked, progress)


def withdraw(provider: Provider, owner: str, places: Iterable[Place], progress: Progress) -> None:
    """Tries every place, whatever goes wrong at one. Raises if something may be left."""
    left: dict[Place, OnepodError] = {}
    for place in places:
        with contextlib.suppress(OSError):  # the terminal may have closed
            progress.waiting(f"withdrawing the request in {place.zone}")
        try:
            info = provider.describe(place)
            if info is None or info.owner == owner:  # another may have taken the name meanwhile
                provider.delete(place)
        except OnepodError as error:
            left[place] = error
    if left:
        name = next(iter(left)).name
        raise CloudError(
            f"a request could not be withdrawn, so {name} may be billing",
            *(f"{place.zone}: {error.message}" for place, error in left.items()),
            f"Carry on with `onepod up {name}`, or delete it with `onepod down {name}`.",
        ) from next(iter(left.values()))


def _wait(
    provider: Provider,
    spec: PodSpec,
    asked: Sequence[Place],
    refusals: dict[Place, OnepodError],
    progress: Progress,
) -> PodInfo:
    started = time.monotonic()
    while True:
        hopeful = []
        for place in [place for place in asked if place not in refusals]:
            info = provider.describe(place)
            if info and info.state == "ready":
                return info
            if info and info.state in ("queued", "creating"):
                hopeful.append(info)
            else:
                refusals[place] = _refusal(spec, place, info)
        if not hopeful:
            raise _combined(spec, refusals)
        waited = time.monotonic() - started
        # Hosts that are being created have been granted: the timeout is for the queue.
        if waited > spec.timeout and all(info.state == "queued" for info in hopeful):
            raise _no_capacity(spec, [info.place for info in hopeful], waited)
        states = ", ".join(f"{info.state} in {info.place.zone}" for info in hopeful)
        progress.waiting(f"{spec.name} ({spec.type}): {states}")
        time.sleep(min(0.1 + waited / 5, _SLOWEST_POLL_SECONDS))


def _no_capacity(spec: PodSpec, places: Iterable[Place], waited: float = 0) -> CapacityError:
    after = f" waited {format_duration(waited)} and" if waited else ""
    return CapacityError(
        f"no {spec.type} is free in {', '.join(place.zone for place in places)}",
        f"The request{after} was withdrawn. Nothing is billing.",
        "Add zones with --zone, or wait longer with --timeout 6h.",
    )


def _refusal(spec: PodSpec, place: Place, info: PodInfo | None) -> OnepodError:
    if info is None:
        return CloudError(f"the request in {place.zone} was deleted by someone else")
    if info.cause in ("capacity", "expired"):
        return _no_capacity(spec, [place])
    if info.cause == "quota":
        return QuotaError(
            f"the project's quota in {place.zone} has no room for a {spec.type}",
            info.detail,
            "Delete what you do not need (onepod ls), or ask Google for more quota.",
        )
    return CloudError(f"the request in {place.zone} ended as {info.state}", info.detail)


def _combined(spec: PodSpec, refusals: Mapping[Place, OnepodError]) -> OnepodError:
    errors = list(refusals.values())
    if len(errors) == 1:
        return errors[0]
    # Stock comes back by itself and quota does not, so one empty zone is a reason to try again.
    kinds = {type(error) for error in errors}
    kind = (
        CapacityError if CapacityError in kinds else kinds.pop() if len(kinds) == 1 else CloudError
    )
    causes = (f"{place.zone}: {error.message}" for place, error in refusals.items())
    return kind(f"no zone could supply a {spec.type}", *causes, "Nothing is billing.")
