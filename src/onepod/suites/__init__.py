"""Test suites. A suite that is a .py file sets `tests` to a list of `Test`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onepod.suites.objects import Metrics, Test

__all__ = ["Metrics", "Test"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from onepod.suites import objects  # `onepod results` need not wait for dataclasses

    return getattr(objects, name)
