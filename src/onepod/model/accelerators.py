"""Accelerator types: what a name such as v4-32 means in hosts, chips and runtime."""

import re
from typing import NamedTuple

from onepod.model.errors import UsageError, did_you_mean
from onepod.model.pods import Host


class Family(NamedTuple):
    name: str
    units_per_chip: int  # the number in a type's name counts cores (2) or chips (1)
    devices_per_chip: int
    hbm_gib: int  # per device
    runtime: str
    flat_sizes: tuple[int, ...] = ()  # chip counts of a 2D family
    max_cubes: int = 0  # of 4x4x4 chips, for a 3D family
    max_host_chips: int = 4  # the largest slice that is one host

    def chip_counts(self) -> tuple[int, ...]:
        return self.flat_sizes or (4, 8, 16, 32, *range(64, 64 * self.max_cubes + 1, 64))


_LITE = (1, 4, 8, 16, 32, 64, 128, 256)
FAMILIES = {
    family.name: family
    for family in (
        Family("v2", 2, 2, 8, "tpu-ubuntu2204-base", (4, 16, 64, 128, 256)),
        Family("v3", 2, 2, 16, "tpu-ubuntu2204-base", (4, 16, 32, 64, 128, 256, 512, 1024)),
        Family("v4", 2, 1, 32, "tpu-ubuntu2204-base", max_cubes=64),
        Family("v5litepod", 1, 1, 16, "v2-alpha-tpuv5-lite", _LITE, max_host_chips=8),
        Family("v5p", 2, 1, 95, "v2-alpha-tpuv5", max_cubes=140),
        Family("v6e", 1, 1, 32, "v2-alpha-tpuv6e", _LITE, max_host_chips=8),
        Family("tpu7x", 2, 2, 96, "", max_cubes=144),
    )
}
_ALIASES = {"v5e": "v5litepod", "v5lite": "v5litepod", "trillium": "v6e"}
_ALIASES |= dict.fromkeys(("7x", "v7x", "v7", "ironwood"), "tpu7x")
_SMALL_3D = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4"}


class Accelerator(NamedTuple):
    """One slice of a type."""

    family: Family
    chips: int

    @property
    def name(self) -> str:
        return f"{self.family.name}-{self.chips * self.family.units_per_chip}"

    @property
    def hosts(self) -> int:
        return 1 if self.chips <= self.family.max_host_chips else self.chips // 4

    @property
    def chips_per_host(self) -> int:
        return self.chips // self.hosts

    @property
    def devices_per_host(self) -> int:
        return self.chips_per_host * self.family.devices_per_chip

    def on_hosts_of(self, chips: int) -> "Accelerator":
        """The same slice from a provider whose largest host has that many chips."""
        largest = min(chips, self.family.max_host_chips)
        return self._replace(family=self.family._replace(max_host_chips=largest))

    def planned_hosts(self, slices: int) -> list[Host]:
        """The hosts that a pod of such slices will have, without their addresses."""
        return [Host(worker, worker // self.hosts, "") for worker in range(self.hosts * slices)]

    @property
    def topology(self) -> str:
        if self.family.flat_sizes:
            x = 1 << (self.chips.bit_length() - 1) // 2
            return f"{x}x{self.chips // x}"
        if self.chips in _SMALL_3D:
            return _SMALL_3D[self.chips]
        cubes = self.chips // 64
        shapes = [
            (x, y, cubes // (x * y))
            for x in range(1, 6)
            for y in range(x, 12)
            if cubes % (x * y) == 0 and y * y * x <= cubes
        ]
        return "x".join(str(4 * side) for side in min(shapes, key=sum))


def parse_accelerator(text: str) -> Accelerator:
    """Reads a type as people write it: v5litepod-16, v5e-16, V5E-16, tpu-v4-8, v4_32."""
    match = re.fullmatch(r"(?:tpu[-_ ]?)?([a-z0-9]+)[-_ ]([0-9]{1,9})", text.strip().lower())
    if not match:
        raise UsageError(
            f"{text!r} is not an accelerator type",
            did_you_mean(text, (f"{name}-{n}" for name in FAMILIES for n in (8, 32, 128))),
            "A type is a family and a size, such as v4-32 or v5e-16.",
        )
    name, size = _ALIASES.get(match[1], match[1]), int(match[2])
    family = FAMILIES.get(name)
    if family is None:
        raise UsageError(
            f"unknown accelerator type {text!r}",
            did_you_mean(f"{name}-{size}", (_nearest(f, size).name for f in FAMILIES.values())),
            "The families are v2, v3, v4, v5e (v5litepod), v5p, v6e and tpu7x.",
        )
    nearest = _nearest(family, size)
    if nearest.name != f"{name}-{size}":
        raise UsageError(f"there is no {name}-{size}", f"Did you mean {nearest.name}?")
    return nearest


def _nearest(family: Family, size: int) -> Accelerator:
    chips = min(family.chip_counts(), key=lambda n: abs(n * family.units_per_chip - size))
    return Accelerator(family, chips)
