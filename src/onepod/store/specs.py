"""A PodSpec as the database and journals hold it."""

from typing import Any

from onepod.model.pods import Disk, PodSpec


def spec_to_json(spec: PodSpec) -> dict[str, Any]:
    return spec._asdict() | {"disks": [disk._asdict() for disk in spec.disks]}


def spec_from_json(stored: dict[str, Any]) -> PodSpec:
    fields = known_fields(stored, PodSpec._fields)
    fields["disks"] = tuple(Disk(**known_fields(d, Disk._fields)) for d in fields.get("disks", ()))
    return PodSpec(**fields)


def known_fields(stored: dict[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    """Drops fields that a later onepod added. Those an earlier one lacked get their defaults."""
    return {key: _tuples(value) for key, value in stored.items() if key in fields}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
