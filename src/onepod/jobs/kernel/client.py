"""Starts and stops the pod's kernel, and gives it cells."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial

from onepod.config.load import load_project
from onepod.hosts.session import Session
from onepod.hosts.sync.send import syncing
from onepod.jobs.gang.backend import GangBackend
from onepod.jobs.gang.job import GangJob, records
from onepod.jobs.kernel.cell import Cell
from onepod.jobs.kernel.screen import Screen
from onepod.jobs.summary import summary
from onepod.lifecycle.reach import Reach
from onepod.link.client import Parked, repeat
from onepod.link.failures import check, name_workers
from onepod.model.errors import BusyError, HostError, RemoteError, UsageError
from onepod.model.jobs import JobSpec
from onepod.model.workers import Workers, format_workers
from onepod.protocol import kernel, messages as m, ops, wire
from onepod.protocol.call import Reply
from onepod.store import connections

_START = (
    "import os, sys; sys.path.insert(0, os.environ['ONEPOD_HOOKS'].rsplit('/', 3)[0])"
    "; from onepod.agent.kernel.main import main; main()"
)
_GRACE = 5.0  # it has nothing to save
_IMAGE_LAG = 0.05  # seconds: a container's output passes through its engine
_BUSY_SECONDS, _WHERE_SECONDS = 1.0, 0.5
_MOST_ERRORS = 3
_RESTART = "%restart (or `onepod python --restart`) starts afresh, with no variables."
_ON = re.compile(r"\s*%%on\b[ \t]*(.*)")


class Kernel:
    def __init__(self, reach: Reach, variables: Mapping[str, str] | None = None) -> None:
        """Given the `--var`s, it reads onepod.toml again whenever that has been saved."""
        self._reach, self._variables, self._saved = reach, variables, 0
        self._has_run = False  # a cell of this object's

    def run(self, code: str, screen: Screen, workers: Workers = "all") -> bool:
        """Returns whether it ended well. It may be one of the magics that are the pod's."""
        self._renew()
        magics = {"%restart": lambda: self.restart(screen), "%interrupt": self.interrupt}
        if code.strip() in magics:
            magics[code.strip()]()
            return True
        if on := _ON.match(code):
            workers, code = on[1], code[on.end() + 1 :]
        cell = self._execute({"id": "", "code": code, "is_rich": screen.is_rich}, screen, workers)
        errors = _grouped(cell)
        for failed, error in errors[:_MOST_ERRORS]:
            heading = [f"On {name_workers(failed)}:"] * (len(self._session.workers) > 1)
            screen.error({**error, "lines": [*heading, *error["lines"]]})
        if more := [worker for failed, _ in errors[_MOST_ERRORS:] for worker in failed]:
            screen.write(2, f"More errors, from {name_workers(more)}, are in: onepod logs\n")
        if stuck := self._stuck(cell):
            raise BusyError(*stuck)
        return not errors

    def call(self, call: str, screen: Screen, workers: Workers) -> list[str]:
        """Each worker's result, pickled as the call is."""
        self._renew()
        order: m.Cell = {"id": "", "code": "", "is_rich": False, "call": call}
        cell = self._execute(order, screen, workers)
        stuck = self._stuck(cell)
        if cell.is_interrupted:
            self._session.progress.note("\n  ".join(stuck))
            raise KeyboardInterrupt
        for failed, error in _grouped(cell):
            what = f"{error['name']} on {name_workers(failed)}: {error['value']}"
            raise RemoteError(what, error["name"], failed, "\n".join(error["lines"]), *stuck)
        return [cell.ends[worker]["result"] for worker in sorted(cell.ends)]

    def ask(self, ask: m.KernelAsk) -> m.KernelAnswer:
        """Of the first host. Empty if there is no kernel, which this does not start."""
        return self._session.link.poll(ops.KERNEL_ASK, ask, [0], 2).get(0, {})

    def interrupt(self) -> None:
        self._reach(lambda s: s.link.poll(ops.KERNEL_ASK, {"kind": "interrupt"}, s.workers, 5))

    def start_if_absent(self) -> None:
        """Returns before it is ready."""
        if not self.ask({"kind": "where"}):
            self._start_anew()

    def _start(self) -> None:
        from onepod.jobs.supervised.backend import Supervision

        realm, info, project, progress, _ = self._session
        progress.waiting("starting the pod's kernel")
        lag = _IMAGE_LAG if project.setup.image else 0
        command = ["python3", "-c", _START, str(lag)]
        spec = JobSpec(command, "kernel", hang_timeout=0, grace=_GRACE, is_kernel=True)
        backend = partial(GangBackend, self._reach)
        job = Supervision(realm, info.place.name, backend, progress, project.pod.bucket).submit(
            spec
        )
        assert isinstance(job, GangJob)
        job.let_go()

    def stop(self) -> bool:
        """Returns whether there was one."""
        job, self._has_run = self._job(), False
        is_running = bool(job and not job.status().ended)
        if job and is_running:
            job.cancel()
        return is_running

    def restart(self, screen: Screen) -> None:
        self.stop()
        self.run("", screen)

    def _renew(self) -> None:
        """A prompt may stay open while its pod is deleted or made anew, or its settings change."""
        realm, info, project, progress, link = self._session
        if not (now := connections.recall(realm, info.place.name)):
            from onepod.lifecycle.connect import connect
            from onepod.lifecycle.find import locate

            now = connect(realm, locate(realm, info.place.name, project.pod), progress)
        if self._variables is not None and os.path.exists(project.file):
            saved = os.stat(project.file).st_mtime_ns
            if saved != self._saved:
                project, self._saved = load_project(project.root, self._variables), saved
        self._reach.session = Session(realm, now, project, progress, link)

    @property
    def _session(self) -> Session:
        return self._reach.session

    def _job(self) -> GangJob | None:
        latest = [record for record in self._reach(records) if "kernel" in record][-1:]
        return GangJob(self._session, latest[0]) if latest else None

    def _execute(self, order: m.Cell, screen: Screen, wanted: Workers) -> Cell:
        order["id"], workers = os.urandom(12).hex(), self._session.select(wanted)
        data = wire.encode(order)
        if len(data) > 2 * kernel.LARGEST:
            raise UsageError(f"a cell can have {2 * kernel.LARGEST >> 20} MB at most")
        args: m.CellArgs = {
            "id": order["id"],
            "work": self._session.work,
            "shown": workers[0],
            "size": len(data),
        }
        begun = self._begin(args, data, workers)
        self._has_run = True
        screen.begin()
        (cell := Cell(self._session, args, workers, screen)).follow(begun)
        if any(reply.error == "ended" for reply in cell.lost.values()):
            raise self._death()
        check(cell.lost.values())
        if any(end.get("is_gone") for end in cell.ends.values()):
            raise HostError("a later cell has begun since", "This one's output is in: onepod logs")
        return cell

    def _begin(self, args: m.CellArgs, data: bytes, workers: Sequence[int]) -> Parked:
        self._reach(_sync_edits)
        deadline, is_new = time.monotonic() + _BUSY_SECONDS, False
        while True:
            found = self._reach(lambda s: repeat(partial(_offer, s, args, data, workers)))
            if isinstance(found, Parked):
                return found
            refusals = {reply.error: reply for reply in found}
            if other := refusals.get("foreign"):
                raise BusyError(
                    f"the pod's kernel belongs to the project {other.message}",
                    "End it, and lose its variables, with: onepod python --stop",
                )
            is_absent = len(found) == len(workers) and refusals.keys() == {"ended"}
            if is_absent and not is_new:
                self._start_anew()
                deadline, is_new = time.monotonic() + _BUSY_SECONDS, True
            elif time.monotonic() < deadline:  # two clients may have met
                time.sleep(os.urandom(1)[0] / 2000)
            elif "ended" in refusals:
                raise self._death()
            else:
                where = {reply.worker: reply.message for reply in found}
                raise BusyError(
                    f"an earlier cell is still running: {_places(where)}",
                    "Wait for it, or stop it with %interrupt (or `onepod python --interrupt`).",
                    _RESTART,
                )

    def _start_anew(self) -> None:
        if self._has_run:
            job = self._job()
            how = f": {summary(job.wait())[0]}" if job else ""
            self._session.progress.note(f"The kernel had ended{how}. The new one has no variables.")
        try:
            self._start()
        except BusyError:
            if not (job := self._job()) or job.status().ended:
                raise  # else another client has just started it

    def _death(self) -> HostError:
        self._has_run, job = False, self._job()
        if job:  # the hosts stop the rest themselves, unless the one that ended gave exit code 0
            job.cancel()
        return HostError(
            "the kernel has ended, and its variables are gone",
            *(summary(job.wait()) if job else ()),
            "The next cell starts a new one.",
        )

    def _stuck(self, cell: Cell) -> list[str]:
        """What to say of the hosts that go on with a cell that has failed elsewhere."""
        if not (running := cell.running):
            return []
        said = self._session.link.poll(ops.KERNEL_ASK, {"kind": "where"}, running, _WHERE_SECONDS)
        where = {worker: said.get(worker, {}).get("where") for worker in running}
        if not (where := {worker: place for worker, place in where.items() if place != ""}):
            return []
        others = format_workers(cell.ends)
        return [
            f"the cell is still running: {_places(where)}",
            f"If it waits there for the others in a collective, join it with %%on {others}."
            * bool(others),
            "%interrupt stops Python, but not a collective.",
            _RESTART,
        ]


def _sync_edits(session: Session) -> None:
    """The hosts are not asked if nothing has changed here."""
    with syncing(session, force=True) as under_way:
        if under_way.has_news:
            under_way.finish()


def _offer(
    session: Session, args: m.CellArgs, data: bytes, workers: Sequence[int], envelope: m.Envelope
) -> Parked | list[Reply]:
    """The call on which the cell has begun, or why hosts have refused it."""
    gated: m.Envelope = {"gate": len(workers), **envelope}
    call = session.link.call(ops.KERNEL_CELL, args, workers, more=True, **gated)
    first: dict[int, Reply] = {}
    unread = deque[Reply]()
    try:
        for at in range(0, len(data), wire.PIECE):
            call.send({}, data[at : at + wire.PIECE])
        while len(first) < len(workers) and (reply := call.receive()):
            if first.setdefault(reply.worker, reply) is not reply:
                unread.append(reply)
        if not (refusals := [reply for reply in first.values() if reply.error]):
            return Parked(call, unread)
        if any(reply.error not in ("ended", "occupied", "foreign") for reply in refusals):
            check(reply for reply in first.values() if reply.error not in ("ended", "occupied"))
    except BaseException:
        call.close()
        raise
    call.close()
    return refusals


def _grouped(cell: Cell) -> list[tuple[list[int], m.Raised]]:
    """Equal errors, with their workers. The first to arrive comes first, as it may be the cause."""
    groups: dict[str, tuple[list[int], m.Raised]] = {}
    for worker, end in cell.ends.items():
        if error := end.get("error"):
            is_interrupt = error["name"] == "KeyboardInterrupt"  # which finds each at its own line
            key = "" if is_interrupt else "\n".join(error["lines"])
            groups.setdefault(key, ([], error))[0].append(worker)
    return [(sorted(workers), error) for workers, error in groups.values()]


def _places(where: Mapping[int, str | None]) -> str:
    groups: dict[str, list[int]] = {}
    for worker, place in sorted(where.items()):
        groups.setdefault(f"at {place}" if place else "with no answer", []).append(worker)
    return "; ".join(f"{name_workers(workers)} {place}" for place, workers in groups.items())
