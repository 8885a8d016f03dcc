"""The shape of all that travels, and of a job's files on a host.

The types are in messages.pyi. Only type checkers read that, so no process spends time on building
them. Use them in annotations only.
"""

from typing import TypeVar

# Generic classes need their parameters at run time.
A, R, H, D, Sent = map(TypeVar, ("A", "R", "H", "D", "Sent"))
