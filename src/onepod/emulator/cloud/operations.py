"""Long-running operations, and the background work behind them."""

from __future__ import annotations

import asyncio
import logging
import uuid
from collections.abc import Coroutine
from typing import Any

from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from onepod.emulator.cloud.errors import ApiError, not_found
from onepod.emulator.cloud.messages import Message, OperationMetadata

_KEPT = 10_000


class Operations:
    def __init__(self) -> None:
        self._all: dict[str, Message] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def get(self, name: str) -> Message:
        if name not in self._all:
            raise not_found(name)
        return self._all[name]

    def begin(self, verb: str, target: str, work: Coroutine[Any, Any, Message]) -> Message:
        """The operation ends with what the work returns, or with the ApiError that it raises."""
        location = "/".join(target.split("/")[:4])
        operation = Operation(name=f"{location}/operations/operation-{uuid.uuid4()}")
        about = OperationMetadata(target=target, verb=verb, api_version="v2")
        about.create_time.GetCurrentTime()
        operation.metadata.Pack(about)
        self._all[operation.name] = operation
        if len(self._all) > _KEPT:
            del self._all[next(iter(self._all))]
        self.spawn(_conclude(operation, work))
        return operation

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _conclude(operation: Message, work: Coroutine[Any, Any, Message]) -> None:
    try:
        result = await work
        operation.response.Pack(Empty() if result is None else result)
    except Exception as error:
        if not isinstance(error, ApiError):
            logging.exception("%s failed", operation.name)
            error = ApiError("INTERNAL", f"The emulator failed: {error!r}")
        operation.error.code, operation.error.message = error.code, error.message
    operation.done = True
