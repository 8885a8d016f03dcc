"""The faults that the emulator can cause, and the words that each takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from onepod.config.podkeys import override
from onepod.model.durations import parse_duration
from onepod.model.errors import UsageError, did_you_mean
from onepod.model.pods import PodSpec


class Fault(NamedTuple):
    usage: str
    summary: str


# Each has a method of its name in cloud/faults.py.
FAULTS = {
    "preempt": Fault("POD [SECONDS] [LIMIT]", "shut a pod down for good, after a notice"),
    "maintenance": Fault("POD [SECONDS]", "take a pod's hosts down for repair, after a notice"),
    "stop": Fault("POD", "stop a pod's nodes, which keep their disks"),
    "deny-zone": Fault("ZONE", "close a zone to the project"),
    "no-type": Fault("ZONE", "refuse requests, for want of the accelerator type"),
    "stockout": Fault("ZONE", "make requests wait"),
    "quota": Fault("ZONE", "refuse requests"),
    "api-errors": Fault("RATE", "fail this share of API calls, such as 0.3"),
    "api-outage": Fault("SECONDS", "fail every API call for a while"),
    "bucket-outage": Fault("SECONDS", "fail every call to Cloud Storage for a while"),
    "partition": Fault("POD WORKERS [SECONDS]", "cut these hosts, such as 0,2, off from the rest"),
    "kill-host": Fault("POD WORKER", "switch one host off"),
    "cut-link": Fault("POD [SECONDS]", "drop connections from outside for a while"),
    "disk-full": Fault("POD WORKER", "make writes fail on one host"),
    "old-libtpu": Fault("POD", "install a libtpu that serves no metrics"),
    "no-libtpu": Fault("POD", "remove libtpu, so that jobs do not take the chips"),
    "no-metrics": Fault("POD", "keep libtpu's metrics service from listening"),
    "straggler": Fault("POD WORKER", "lower one host's duty cycle"),
    "stale-lock": Fault("POD WORKER", "leave a libtpu lock file that cannot be opened"),
    "lose-chip": Fault("POD WORKER", "take one device file away, and abort the job there"),
    "oom-kill": Fault("POD WORKER", "kill the job there; only the kernel's log says why"),
    "segfault": Fault("POD WORKER", "crash the job there; only the kernel's log says why"),
    "halt-core": Fault("POD WORKER", "abort the job there; only /tmp/tpu_logs says why"),
    "hugepages-off": Fault("POD", "switch transparent hugepages off"),
    "slow-release": Fault("POD [SECONDS]", "keep the chips busy for a while after each job"),
    "shuffle-ranks": Fault("POD", "make JAX's process numbers differ from the worker numbers"),
    "block-coordinator": Fault("POD", "drop connections to JAX's coordinator port"),
    "clear": Fault("", "end every fault that can be undone"),
}


def read_fault(kind: str, words: Sequence[str]) -> list[object]:
    if kind not in FAULTS:
        hint = did_you_mean(kind, FAULTS) or "List them with: onepod emulator fault"
        raise UsageError(f"there is no fault {kind}", hint)
    usage = f"The form is: {kind} {FAULTS[kind].usage}"
    names = FAULTS[kind].usage.split()
    if not sum(not name.startswith("[") for name in names) <= len(words) <= len(names):
        raise UsageError(f"{kind} got the wrong number of arguments", usage)
    try:
        return [_READERS[name.strip("[]")](word) for name, word in zip(names, words, strict=False)]
    except ValueError:
        raise UsageError(f"cannot read {' '.join(words)!r}", usage) from None


def _rate(word: str) -> float:
    rate = float(word[:-1]) / 100 if word.endswith("%") else float(word)
    if not 0 <= rate <= 1:
        raise UsageError(f"a rate is from 0 to 1, not {word}", "For 30%, give 0.3.")
    return rate


def _zone(word: str) -> str:
    (zone,) = override(PodSpec(), zones=word).zones
    return zone


_READERS: dict[str, Callable[[str], object]] = {
    "POD": str,
    "WORKER": int,
    "WORKERS": lambda word: [int(worker) for worker in word.split(",")],
    "ZONE": _zone,
    "RATE": _rate,
    "SECONDS": parse_duration,
    "LIMIT": parse_duration,
}
