"""A short command on some or all hosts. Each host runs it to its end, and none runs it twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from onepod.hosts.session import Session
from onepod.link.client import Stream
from onepod.link.failures import NOT_REACHED, check
from onepod.protocol import messages as m, ops
from onepod.protocol.call import Reply

if TYPE_CHECKING:
    from onepod.model.jobs import OnOutput

TIMED_OUT = 124
ONEPOD_FAILED = 125


class HostResult(NamedTuple):
    worker: int
    exit_code: int
    stdout: str = ""  # bytes that are not UTF-8 become U+FFFD
    stderr: str = ""
    error: str = ""  # why onepod could not run the command there, or see its end


class ExecResult(NamedTuple):
    exit_code: int  # of the first host that failed
    hosts: tuple[HostResult, ...]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def execute(
    session: Session,
    command: m.Command,
    workers: Sequence[int],
    on_output: OnOutput | None = None,
    stdin: int | None = None,
    **options: m.Unpack[m.ExecOptions],
) -> ExecResult:
    """Output goes to `on_output` as it comes, or else into the result."""
    args: m.Exec = {**command, **options, "stdin": stdin is not None}
    stream = Stream(session.link, ops.EXEC, args, workers, None, stdin)
    kept: dict[tuple[int, int], list[bytes]] = {}
    ends: dict[int, Reply[m.Ended]] = {}
    counts = dict.fromkeys(workers, 0)
    try:
        for reply in stream:
            if reply.done:
                ends[reply.worker] = reply
                continue
            if reply.head["n"] != counts[reply.worker] + 1:
                session.progress.note(
                    f"Some output of worker {reply.worker} was lost with the link."
                )
            counts[reply.worker] = reply.head["n"]
            if on_output:
                on_output(reply.worker, reply.head["stream"], reply.data)
            else:
                kept.setdefault((reply.worker, reply.head["stream"]), []).append(reply.data)
    except KeyboardInterrupt:
        stream.cancel()
        for _ in stream:
            pass
        raise
    finally:
        stream.close()
    if not stream.retried and all(end.error in NOT_REACHED for end in ends.values()):
        check(ends.values())

    def text(worker: int, number: int) -> str:
        return b"".join(kept.get((worker, number), ())).decode(errors="replace")

    hosts = {
        worker: HostResult(worker, _code(end), text(worker, 1), text(worker, 2), _error(end))
        for worker, end in ends.items()
    }
    first_failure = next((host.exit_code for host in hosts.values() if host.exit_code), 0)
    return ExecResult(first_failure, tuple(hosts[worker] for worker in workers))


def _code(end: Reply[m.Ended]) -> int:
    if _error(end):
        return ONEPOD_FAILED
    return TIMED_OUT if "stopped" in end.result else end.result["code"]


def _error(end: Reply[m.Ended]) -> str:
    if end.result.get("stopped") == "cancelled":
        return "the command was stopped because the link broke"
    return end.message
