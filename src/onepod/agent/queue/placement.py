"""Which waiting jobs start now, and where. A pure function.

First come, first served. A later job may pass one that waits, but not on chips which that one is
waiting for, so nothing is starved.
"""

from __future__ import annotations

from typing import AbstractSet, Iterable, Iterator, Mapping, NamedTuple, Sequence


class Want(NamedTuple):
    job: int
    chips: int  # of one host; 0 is the whole pod
    workers: Sequence[int] | None = None  # those that it may run on, if not all


class Spot(NamedTuple):
    worker: int | None  # None is the whole pod
    chips: Sequence[int] = ()


def schedule(
    waiting: Iterable[Want], sizes: Mapping[int, int], hosts: int, taken: Iterable[Spot]
) -> Iterator[tuple[int, Spot]]:
    """`sizes` has the chips of each host that is well, of `hosts` in all."""
    used: dict[int, set[int]] = {worker: set() for worker in sizes}
    is_idle = True
    for spot in taken:
        if spot.worker is None:
            return
        used.get(spot.worker, set()).update(spot.chips)
        is_idle = False
    closed = {worker: set(chips) for worker, chips in used.items()}  # or kept for a waiting job
    is_full = False
    for want in waiting:
        if not want.chips:
            if len(sizes) < hosts:  # it cannot run, so it holds nothing up
                continue
            if is_idle:
                yield want.job, Spot(None)
            return
        if is_full:
            return
        spots = list(_spots(want, sizes))
        if free := [s for s in spots if closed[s[0]].isdisjoint(s[1])]:
            worker, chips = min(free, key=lambda s: _tightness(s, sizes[s[0]], closed[s[0]]))
            used[worker].update(chips)
            is_idle = False
            yield want.job, Spot(worker, chips)
        elif spots:  # the one nearest to being free, which from now on only gets nearer
            worker, chips = min(spots, key=lambda s: len(used[s[0]].intersection(s[1])))
        else:
            continue
        closed[worker].update(chips)
        is_full = all(len(closed[worker]) >= size for worker, size in sizes.items())


def _spots(want: Want, sizes: Mapping[int, int]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Chips that work together are neighbours: 0 and 1, or 2 and 3."""
    for worker in sorted(sizes) if want.workers is None else want.workers:
        for first in range(0, sizes.get(worker, 0) - want.chips + 1, want.chips):
            yield worker, tuple(range(first, first + want.chips))


def _tightness(spot: tuple[int, Sequence[int]], size: int, closed: AbstractSet[int]) -> list[int]:
    """Free chips in the ever larger blocks around it. Filling gaps leaves room for large jobs."""
    free, width = [], 2 * len(spot[1])
    while width <= size:
        first = spot[1][0] - spot[1][0] % width
        free.append(sum(chip not in closed for chip in range(first, first + width)))
        width *= 2
    return free
