"""The pods that this machine has asked for or adopted, and where to look for each."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from onepod.model.pods import Place, PodSpec
from onepod.model.realm import Realm
from onepod.store.database import damaged, database_path, open_database
from onepod.store.specs import known_fields, spec_from_json, spec_to_json

_SELECT = "SELECT name, spec, places, created, adopted FROM pods"


class PodRecord(NamedTuple):
    spec: PodSpec
    places: tuple[Place, ...]
    created: float  # Unix time
    adopted: bool = False


def save_pod(realm: Realm, record: PodRecord) -> None:
    """Adds the record, or replaces the one with its name."""
    places = [place._asdict() for place in record.places]
    with open_database(realm) as database:
        database.execute(
            "INSERT INTO pods (name, spec, places, created, adopted) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (name) DO UPDATE SET spec = excluded.spec, places = excluded.places,"
            " created = excluded.created, adopted = excluded.adopted",
            (
                record.spec.name,
                json.dumps(spec_to_json(record.spec)),
                json.dumps(places),
                record.created,
                record.adopted,
            ),
        )


def load_pod(realm: Realm, name: str) -> PodRecord | None:
    with open_database(realm) as database:
        row = database.execute(f"{_SELECT} WHERE name = ?", (name,)).fetchone()
    return _record(realm, row) if row else None


def list_pods(realm: Realm) -> list[PodRecord]:
    """Every record, by name."""
    with open_database(realm) as database:
        rows = database.execute(f"{_SELECT} ORDER BY name").fetchall()
    return [_record(realm, row) for row in rows]


def forget_pod(realm: Realm, name: str) -> None:
    """Removes the record, if there is one. The pod itself is not touched."""
    with open_database(realm) as database:
        database.execute("DELETE FROM pods WHERE name = ?", (name,))


def _record(realm: Realm, row: tuple[Any, ...]) -> PodRecord:
    name, spec, places, created, adopted = row
    try:
        found = tuple(Place(**known_fields(place, Place._fields)) for place in json.loads(places))
        return PodRecord(spec_from_json(json.loads(spec)), found, created, bool(adopted))
    except (ValueError, TypeError, AttributeError):
        raise damaged(database_path(realm), f"the record of {name} cannot be read") from None
