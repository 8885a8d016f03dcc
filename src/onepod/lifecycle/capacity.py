"""Gets a pod from a provider: asks in every zone, keeps the first, withdraws the rest."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from onepod.base.polling import polls
from onepod.model.durations import format_duration
from onepod.model.errors import (
    AccessError,
    CapacityError,
    CloudError,
    OnepodError,
    OutageError,
    QuotaError,
    UsageError,
    ZoneError,
)
from onepod.model.pods import Place, PodInfo, PodSpec
from onepod.model.progress import Progress
from onepod.providers.base import Request
from onepod.providers.router import Router

_SLOWEST_POLL_SECONDS = 10.0
_GRANTED = ("creating", "repairing")  # the timeout is for the queue, so it spares these
_SILENT = "no answer from the API"
_HOPEFUL = ("queued", "unknown", *_GRANTED)


def acquire(
    provider: Router,
    spec: PodSpec,
    owner: str,
    requests: Sequence[Request],
    waiting: Iterable[Place],
    progress: Progress,
    refused: Mapping[Place, OnepodError] | None = None,
) -> PodInfo:
    """Sends `requests`, but for those already `refused`, and waits for them and those `waiting`.

    However this ends, at most the pod that it returns is left, or the error says what else is.
    """
    race = _Race(provider, spec, progress, list(waiting), dict(refused or {}), set())
    try:
        winner = race.run(requests)
        race.asked.remove(winner.place)
        return winner
    finally:
        # One that was granted can take an hour to go, and those behind it would be granted too.
        withdraw(provider, owner, sorted(race.asked, key=race.granted.__contains__), progress)


def withdraw(provider: Router, owner: str, places: Iterable[Place], progress: Progress) -> None:
    """Tries every place, whatever is raised at one. Raises if something may be left.

    An interruption is put off until the end. Only a further one at the same place gives it up.
    """
    left: dict[Place, BaseException] = {}
    interruption = None
    for place in places:
        for is_first in (True, False):
            try:
                if is_first:
                    with contextlib.suppress(Exception):  # the terminal may have closed
                        progress.waiting(f"withdrawing the request in {place.zone}")
                info = provider.describe(place)
                if info is None or info.owner == owner:  # another may have taken the name
                    provider.delete(place)
                left.pop(place, None)
            except Exception as error:
                left[place] = error
            except BaseException as error:
                left[place] = interruption = error
                continue
            break
    if left:
        name = next(iter(left)).name
        raise CloudError(
            f"a request could not be withdrawn, so {name} may be billing",
            *(f"{_where(place)}: {_reason(error)}" for place, error in left.items()),
            f"Carry on with `onepod up {name}`, or delete it with `onepod down {name}`.",
        ) from next(iter(left.values()))
    if interruption:
        raise interruption


@dataclass
class _Race:
    provider: Router
    spec: PodSpec
    progress: Progress
    asked: list[Place]  # wherever there may be something to withdraw
    refusals: dict[Place, OnepodError]  # the zones that have dropped out
    granted: set[Place]

    def run(self, requests: Sequence[Request]) -> PodInfo:
        unsent = {r.place: r for r in requests if r.place not in self.refusals}
        started, is_late = time.monotonic(), False
        turns = polls(first=0.1, most=_SLOWEST_POLL_SECONDS)
        while True:
            next(turns)
            unsent = {p: request for p, request in unsent.items() if self._send(request, is_late)}
            states = dict.fromkeys(unsent, _SILENT)
            for place in [p for p in self.asked if p not in self.refusals and p not in unsent]:
                try:
                    info = self.provider.describe(place)
                except OutageError:  # its place in the queue may have taken hours
                    states[place] = _SILENT
                    continue
                except ZoneError as error:
                    self.refusals[place] = error
                    continue
                if info and info.state in _GRANTED:
                    self.granted.add(place)
                if info and info.state == "ready":
                    return info
                if info and info.state in _HOPEFUL:
                    states[place] = info.state
                else:
                    self.refusals[place] = _refusal(self.spec, place, info)
            if not states:
                raise _combined(self.spec, self.refusals)
            waited = time.monotonic() - started
            is_late = waited > self.spec.timeout
            if is_late and not {_SILENT, *_GRANTED} & set(states.values()):
                raise _no_capacity(self.spec, states, waited)
            words = ", ".join(f"{state} in {_where(place)}" for place, state in states.items())
            self.progress.waiting(f"{self.spec.name} ({_types(self.spec)}): {words}")

    def _send(self, request: Request, is_last_try: bool) -> bool:
        """Returns whether it has to be sent again."""
        place, is_new = request.place, request.place not in self.asked
        self.progress.waiting(f"asking for a {_types(self.spec)} in {_where(place)}")
        if is_new:
            self.asked.append(place)  # first: the reply may be lost, or interrupted
        try:
            self.provider.submit(request)
        except OutageError as error:
            if not is_last_try:
                return True
            self.refusals[place] = error
        except (QuotaError, CapacityError, ZoneError) as error:
            self.refusals[place] = error
        except (AccessError, UsageError):
            if is_new:  # it was turned away, so there is nothing to withdraw
                self.asked.remove(place)
            raise
        return False


def _no_capacity(spec: PodSpec, places: Iterable[Place], waited: float = 0) -> CapacityError:
    after = f" waited {format_duration(waited)} and" if waited else ""
    return CapacityError(
        f"no {_types(spec)} is free in {', '.join(dict.fromkeys(place.zone for place in places))}",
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
            f"the project's quota in {place.zone} has no room for a {_types(spec)}",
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
    causes = (f"{_where(place)}: {_reason(error)}" for place, error in refusals.items())
    return kind(f"no zone could supply a {_types(spec)}", *causes, "Nothing is billing.")


def _types(spec: PodSpec) -> str:
    return " or ".join(spec.types)


def _where(place: Place) -> str:
    return f"{place.zone} ({place.variant})" if place.variant else place.zone


def _reason(error: BaseException) -> str:
    if not isinstance(error, OnepodError):
        return repr(error) if isinstance(error, Exception) else "interrupted"
    said = [hint for hint in error.hints if hint.startswith("Google says")]
    return ". ".join([error.message, *said])
