"""Runs the set-up actions that a host has not done yet: all hosts at once, one action at a time."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onepod.agent.wire import Json
from onepod.link.failures import name_workers
from onepod.pod.execute import execute
from onepod.pod.session import Session
from onepod.pod.setup.actions import Action, plan
from onepod.spec.durations import format_duration
from onepod.spec.errors import SetupError

_TAIL_BYTES, _TAIL_LINES = 4096, 15


class StepResult(NamedTuple):
    name: str
    workers: tuple[int, ...]  # on which it ran; none if it was already done


class SetupResult(NamedTuple):
    steps: tuple[StepResult, ...]

    @property
    def changed(self) -> bool:
        return any(step.workers for step in self.steps)


def set_up(session: Session, force: bool = False) -> SetupResult:
    actions = plan(session.project, session.work)
    targets = [session.select(action.workers) for action in actions]
    args = {"work": session.work, "paths": [action.makes for action in actions if action.makes]}
    states = session.link.ask("stamps", args, session.workers)
    redo = set(session.workers if force else ())
    todo = []
    for action, workers in zip(actions, targets, strict=True):
        redo |= {worker for worker in workers if action.makes in states[worker]["gone"]}
        todo.append(tuple(w for w in workers if w in redo or not _is_done(action, states[w])))
    if any(todo):
        _prepare(session)
    for action, workers in zip(actions, todo, strict=True):
        if workers:
            _run(session, action, workers, states)
    return SetupResult(tuple(StepResult(a.name, w) for a, w in zip(actions, todo, strict=True)))


def _is_done(action: Action, state: Json) -> bool:
    return bool(state["stamps"].get(action.name) == action.key)


def _prepare(session: Session) -> None:
    """Brings the files that set-up reads. Either way it is refused while a job runs."""
    from onepod.pod.sync.send import sync

    if session.project.file:
        session.progress.waiting("syncing")
        sync(session)
    else:
        session.link.ask("job.free", {}, session.workers)


def _run(
    session: Session, action: Action, workers: Sequence[int], states: Mapping[int, Json]
) -> None:
    tails = dict.fromkeys(workers, b"")

    def on_output(worker: int, stream: int, data: bytes) -> None:
        tails[worker] = (tails[worker] + data)[-_TAIL_BYTES:]
        session.progress.output(worker, stream, data)

    # "keep": if this process is killed the action runs on, and a repeat waits for it.
    args = {
        **session.command_args(action.command),
        "stamp": [action.name, action.key],
        "redo": [worker for worker in workers if _is_done(action, states[worker])],
        "keep": True,
    }
    session.progress.waiting(f"setup: {action.name} on {name_workers(workers)}")
    started = time.monotonic()
    result = execute(session, args, workers, on_output)
    if failed := [host for host in result.hosts if host.exit_code]:
        first = failed[0]
        lines = tails[first.worker].decode(errors="replace").splitlines()[-_TAIL_LINES:]
        raise SetupError(
            f"set-up failed at {action.name} on {name_workers(host.worker for host in failed)}: "
            + (first.error or f"exit code {first.exit_code}"),
            *(f"[{first.worker}] {line}" for line in lines),
            "Mend this and run `onepod setup`; what is done stays done.",
        )
    session.progress.note(
        f"setup: {action.name} done in {format_duration(time.monotonic() - started)}"
    )
