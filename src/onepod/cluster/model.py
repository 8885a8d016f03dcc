"""A host's place in its pod, and the error for when that cannot be told."""

from __future__ import annotations

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    class _Fields(NamedTuple):
        source: str
        worker: int
        num_workers: int
        slice: int
        num_slices: int
        hosts: tuple[str, ...]
        coordinator: str

else:  # typing alone takes longer to import than all of this package
    _Fields = namedtuple("Cluster", "source worker num_workers slice num_slices hosts coordinator")


class Cluster(_Fields):
    """`worker` and `num_workers` count across slices, as JAX's process id and count do.

    `hosts` is the whole pod where the source knows it, and otherwise this host's slice.
    """

    __slots__ = ()

    @property
    def worker_in_slice(self) -> int:
        return self.worker % (self.num_workers // self.num_slices)

    @property
    def slice_hosts(self) -> tuple[str, ...]:
        size = self.num_workers // self.num_slices
        first = self.slice * size if len(self.hosts) > size else 0
        return self.hosts[first : first + size]


class ClusterError(ValueError, RuntimeError):
    """What is wrong, then what to do. It is of both kinds that TensorFlow's resolver raises."""

    def __str__(self) -> str:
        return "\n  ".join(filter(None, self.args))
