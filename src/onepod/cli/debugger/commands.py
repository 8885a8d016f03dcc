"""Decides which stopped processes a line is for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onepod.model.errors import UsageError
from onepod.model.pods import Host
from onepod.model.workers import format_workers, select_workers

HELP = """\
on SEL       talk to other hosts: 2, 0,2-3 or all. 2.1 is worker 2's second process
on SEL CMD   send one command to them
on           list who is stopped, and where
continue     release every host. next, step, until and return move all that are at this line
detach       leave the job stopped, as Ctrl-D does
quit         cancel the job, or after an exception let it fail
"""
_STEP = re.compile(r"n|next|s|step|r|return|(unt|until|j|jump)( +\d+)?")


class Process(NamedTuple):
    worker: int
    name: str  # a host's names sort by when each stopped


class Choice(NamedTuple):
    processes: list[Process]
    line: str | None  # with none, they are the ones to talk to from now on


def route(
    line: str, places: Mapping[Process, str], current: Sequence[Process], hosts: Sequence[Host]
) -> Choice:
    if match := re.fullmatch(r"on +(\w\S*)(?: +(.+))?", line.strip()):
        return Choice(choose(match[1], sorted(places), hosts), match[2])
    if line.strip() in ("c", "cont", "continue"):
        return Choice(sorted(places), line)
    if _STEP.fullmatch(line.strip()):  # one host alone would wait for ever in a collective
        here = {places[process] for process in current}
        return Choice(sorted(p for p in places if places[p] in here), line)
    return Choice(list(current), line)


def choose(selector: str, stopped: Sequence[Process], hosts: Sequence[Host]) -> list[Process]:
    workers, dot, number = selector.partition(".")
    wanted = select_workers(workers, hosts)
    chosen = [process for process in stopped if process.worker in wanted]
    if dot:
        chosen = [p for p in chosen if str(number_of(p, stopped)) == number]
    if not chosen:
        where = format_workers({process.worker for process in stopped})
        raise UsageError(f"nothing is stopped on {selector}", f"These workers are: {where}")
    return chosen


def number_of(process: Process, stopped: Sequence[Process]) -> int:
    return sorted(p for p in stopped if p.worker == process.worker).index(process)


def label(chosen: Sequence[Process], stopped: Sequence[Process]) -> str:
    """A selector for them."""
    workers = {process.worker for process in chosen}
    is_part = len(chosen) < sum(process.worker in workers for process in stopped)
    return format_workers(workers) + (f".{number_of(chosen[0], stopped)}" if is_part else "")
