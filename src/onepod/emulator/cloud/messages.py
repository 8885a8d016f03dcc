"""Google's own message types, as plain protobuf classes, and the checks that the API makes."""

from __future__ import annotations

import json
import re
from importlib import import_module
from typing import Any

from google.cloud import tpu_v2
from google.protobuf import json_format

from onepod.emulator.cloud.errors import ApiError
from onepod.spec.accelerators import Accelerator, parse_accelerator
from onepod.spec.errors import UsageError

Message = Any  # protobuf builds these classes at run time
Node: Any = tpu_v2.Node.pb()
QueueState: Any = tpu_v2.QueuedResourceState.pb()
OperationMetadata: Any = tpu_v2.OperationMetadata.pb()


def parse(message: Message, body: bytes) -> Message:
    """Fills a message from JSON. An unknown field or a wrong type is refused."""
    try:
        return json_format.Parse(body or b"{}", message)
    except (json_format.ParseError, UnicodeDecodeError) as error:
        problem = str(error).splitlines()[0]
        raise ApiError("INVALID_ARGUMENT", f"Invalid JSON payload received. {problem}") from None


def parse_tpu(kind: str, version: str, body: bytes) -> Message:
    """A v2 message. One from v2alpha1 is checked as that, and loses what v2 lacks."""
    message = parse(getattr(import_module(f"google.cloud.tpu_{version}"), kind).pb()(), body)
    if version == "v2":
        return message
    text = json.dumps(document(message)).replace('"multiNodeParams":', '"multisliceParams":')
    return json_format.Parse(text, getattr(tpu_v2, kind).pb()(), ignore_unknown_fields=True)


def document(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(message)


def check_id(kind: str, text: str) -> None:
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise ApiError("INVALID_ARGUMENT", f"Invalid {kind} id: '{text}'")


def check_node(node: Message) -> Accelerator:
    try:
        accelerator = parse_accelerator(node.accelerator_type)
    except UsageError:
        accelerator = None
    if accelerator is None or accelerator.name != node.accelerator_type:  # the API has no aliases
        raise ApiError("INVALID_ARGUMENT", f"Accelerator type '{node.accelerator_type}' not found")
    if not node.runtime_version:
        raise ApiError("INVALID_ARGUMENT", "A runtime version is required")
    for key, value in node.labels.items():
        if not re.fullmatch(r"[^\W\d_][-\w]{0,62}=[-\w]{0,63}", pair := f"{key}={value}") or (
            pair != pair.lower()
        ):
            raise ApiError("INVALID_ARGUMENT", f"Invalid label: '{pair}'")
    return accelerator
