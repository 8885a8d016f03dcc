"""Tells a failure of the machine from one of the program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from onepod.hosts.session import Session
from onepod.jobs.evidence import evidence
from onepod.jobs.signatures.search import search_log
from onepod.link.failures import name_workers
from onepod.model.errors import HostError
from onepod.model.jobs import JobStatus
from onepod.protocol import messages as m, ops
from onepod.providers.registry import traits

FRESH_PODS = 3  # that may have the same fault, before the job ends
_PATIENCE = 45.0  # a host waits up to 30 seconds for its chips to be let go


class BadHardware(HostError):
    """A fault that a new pod will not, or may not, fix."""


class Fault(NamedTuple):
    code: str  # doctor's
    text: str
    is_seen: bool = True  # on the host itself, and not only in what the program printed


def find_fault(session: Session, ended: JobStatus | None = None) -> Fault | None:
    """A host that does not answer is not a finding."""
    hosts = session.link.poll(ops.JOB_CHIPS, {}, session.workers, _PATIENCE)
    return judge(hosts, ended, traits(session.info.place.provider).is_cloud)


def judge(hosts: Mapping[int, m.Chips], ended: JobStatus | None, are_alike: bool) -> Fault | None:
    most = max((chips["count"] for chips in hosts.values()), default=0)
    if bad := [worker for worker, chips in hosts.items() if chips["absent"]]:
        file = hosts[min(bad)]["absent"][0]
        return Fault("chips-missing", f"a chip is missing on {name_workers(bad)} (no {file})")
    if bad := [worker for worker, chips in hosts.items() if are_alike and chips["count"] < most]:
        return Fault("chips-missing", f"there are fewer than {most} chips on {name_workers(bad)}")
    if bad := [worker for worker, chips in hosts.items() if chips["stuck"]]:
        return Fault("chip-busy", f"the chips stay busy on {name_workers(bad)}, with no program")
    if ended is None or any(chips["held"] for chips in hosts.values()):
        return None
    rows = [row for row, _ in search_log("\n".join(evidence(ended))) if row.severity == "error"]
    if any(row.blame == "program" for row in rows):
        return None
    for row in rows:
        if row.blame == "machine":
            return Fault(row.code, f"worker {ended.failed_worker} reported {row.code}", False)
    return None


def recurring(fault: Fault) -> BadHardware:
    return BadHardware(
        f"the same failure on {FRESH_PODS} fresh pods: {fault.text}",
        "So the cause may be the program, the runtime image or the zone, and not one machine.",
        f"See {fault.code} in docs/troubleshooting.md.",
    )
