"""Zone names. The tables catch misspellings; whether a zone has a type is the cloud's to say."""

from __future__ import annotations

import re

from onepod.model.errors import UsageError, did_you_mean

TPU_ZONES = (
    "asia-east1-c",
    "asia-northeast1-b",
    "asia-southeast1-b",
    "europe-west4-a",
    "europe-west4-b",
    "southamerica-west1-a",
    "us-central1-a",
    "us-central1-b",
    "us-central1-c",
    "us-central1-f",
    "us-central2-b",
    "us-east1-c",
    "us-east1-d",
    "us-east4-a",
    "us-east4-b",
    "us-east5-a",
    "us-east5-b",
    "us-east5-c",
    "us-south1-a",
    "us-west1-c",
    "us-west4-a",
    "us-west4-b",
)
# Any number may follow one of these, so that a new region works without a new onepod.
_AREAS = {
    "africa": "south",
    "asia": "east|northeast|south|southeast",
    "australia": "southeast",
    "europe": "central|north|southwest|west",
    "me": "central|west",
    "northamerica": "northeast|south",
    "southamerica": "east|west",
    "us": "central|east|south|west",
}
_REGION = "(?:" + "|".join(f"{area}-(?:{parts})" for area, parts in _AREAS.items()) + ")[1-9][0-9]?"


def check_zone(text: str) -> str:
    """The zone as the API spells it. Case and surrounding space are forgiven."""
    zone = text.strip().lower()
    if re.fullmatch(_REGION + "-(?:[a-f]|ai[0-9][a-z])", zone):
        return zone
    if re.fullmatch(_REGION, zone):
        inside = [known for known in TPU_ZONES if known.startswith(zone + "-")]
        raise UsageError(
            f"{zone} is a region, not a zone",
            f"Did you mean {' or '.join(inside or [zone + '-a'])}?",
        )
    undashed = re.fullmatch(f"({_REGION})([a-f])", zone)
    raise UsageError(
        f"unknown zone {text!r}",
        f"Did you mean {undashed[1]}-{undashed[2]}?" if undashed else did_you_mean(zone, TPU_ZONES),
        "Zones with TPUs: https://cloud.google.com/tpu/docs/regions-zones",
    )
