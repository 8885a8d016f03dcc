"""One prompt for all of a job's processes that are stopped in pdb."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from onepod.base.threads import spawn
from onepod.cli.render.fold import fold
from onepod.cli.render.live_fold import is_in_front
from onepod.cli.render.terminal import Terminal
from onepod.jobs.base import Job
from onepod.jobs.debug.stacks import has_ended, locate
from onepod.link.failures import check, name_workers
from onepod.model.errors import OnepodError, UsageError
from onepod.model.pods import Host
from onepod.model.workers import format_workers, select_workers
from onepod.protocol import messages as m, ops

Process = tuple[int, str]  # its worker, and its name there
_GATHER_SECONDS = 2.0  # for other hosts to reach the same line
_SETTLE_SECONDS = 0.15  # for a host's other processes, and for what a step prints to the job's log
_SLOW_SECONDS = 5.0
_PROMPT = "(Pdb) "
_STEP = re.compile(r"n|next|s|step|r|return|(unt|until|j|jump)( +\d+)?")
_HELP = "`on 2` switches host, `on all CMD` asks every host, `continue` releases all"


def route(
    line: str, places: Mapping[Process, str], current: set[int], hosts: Sequence[Host]
) -> tuple[set[int], str | None]:
    """The workers that a line is for, and what they get. None means that they become current."""
    stopped = {worker for worker, _ in places}
    if match := re.fullmatch(r"on +(\w\S*)(?: +(.+))?", line):
        if chosen := stopped.intersection(select_workers(match[1], hosts)):
            return chosen, match[2]
        raise UsageError(f"nothing is stopped on {match[1]}, only on {name_workers(stopped)}")
    if _STEP.fullmatch(line):  # one host alone would wait for ever in a collective
        here = {place for (worker, _), place in places.items() if worker in current}
        return {worker for (worker, _), place in places.items() if place in here}, line
    return (stopped if line in ("c", "cont", "continue") else current), line


class Debugger:
    def __init__(self, terminal: Terminal, job: Job, selector: str | None = None) -> None:
        self._terminal, self._job, self._selector = terminal, job, selector
        self._is_typed = os.isatty(0) and os.isatty(1)
        self._stopped: dict[Process, m.Paused] = {}
        self._owed: Counter[Process] = Counter()  # answers
        self._unshown: dict[Process, bytes] = {}
        self._lines: list[bytes] = []  # read and not yet obeyed; an empty one is the end
        self._last = ""
        self._is_attached = self._is_interrupted = self._is_over = False

    @contextlib.contextmanager
    def taking_ctrl_c(self) -> Iterator[Debugger]:
        """While a process is stopped, that is the prompt's, and does not end the job."""

        def interrupt(*_: object) -> None:
            if not (self._stopped and self._is_typed):
                raise KeyboardInterrupt
            self._is_interrupted = True

        earlier = signal.signal(signal.SIGINT, interrupt)
        try:
            yield self
        finally:
            self._is_over = True
            signal.signal(signal.SIGINT, earlier)

    def attach_beside_output(self) -> None:
        def attach() -> None:
            try:
                self.attach()
            except OnepodError as error:
                if not isinstance(error, UsageError):  # which only says that the job has ended
                    self._terminal.say(f"the debugger is detached: {error}")
            self._is_attached = self._is_interrupted = False

        with contextlib.suppress(OSError):
            if not self._is_attached and is_in_front(0):
                self._is_attached = True
                spawn(attach)

    def attach(self) -> None:
        """Until the job ends, the input does, or the user detaches."""
        session, key, workers = locate(self._job)
        self._hosts = [host for host in session.info.hosts if host.worker in workers]
        self._chosen = set(select_workers(self._selector, self._hosts) if self._selector else ())
        self._call = session.link.call(ops.JOB_DEBUG, {"key": key}, workers)
        try:
            if not (together := self._await_stop(self._chosen, set(workers))):
                raise has_ended(self._job)
            self._terminal.say(f"{self._whereabouts()}. {_HELP}")
            while together and self._converse():
                if not self._is_typed:  # a script that has ended does not wait
                    self._until(lambda: self._lines, reads=True)
                together = set() if self._lines == [b""] else self._await_stop(set(), together)
        finally:
            self._forget(*self._stopped)
            self._call.close()

    def _await_stop(self, wanted: set[int], together: set[int]) -> set[int]:
        """The workers that have stopped, once one of `wanted` has. `together` did so last time."""

        def has_begun() -> set[int]:
            return self._workers() & wanted if wanted else self._workers()

        if not self._until(has_begun, 1) and not self._terminal.labeller and self._call.pending:
            self._terminal.say(f"waiting for job {self._job.id} to stop at a breakpoint")
        if not self._until(has_begun):
            return set()
        self._until(lambda: together <= self._workers(), _GATHER_SECONDS)
        self._until(bool, _SETTLE_SECONDS)
        return self._workers() or together

    def _converse(self) -> bool:
        """Until no process is stopped. False if the user leaves first."""
        while self._stopped and not self._is_over:
            self._show()
            prompt = self._prompt()
            print(prompt if self._is_typed else "", end="", flush=True)
            self._until(lambda: self._lines or self._unshown or not self._stopped, reads=True)
            if self._lines and self._stopped and not self._unshown:
                line = os.fsdecode(self._lines.pop())
                if bool(line) != self._is_typed:  # a terminal echoes all but Ctrl-D
                    print(line and prompt + line.rstrip("\r\n"), flush=True)
                if not self._obey(line):
                    return False
            elif self._is_typed:
                print("\r\x1b[K", end="", flush=True)
            if self._is_interrupted:
                self._is_interrupted = False
                self._terminal.say("The job is still stopped. Type continue, detach or quit.")
        return True

    def _obey(self, typed: str) -> bool:
        line, job, say = typed.strip(), self._job, self._terminal.say
        if not typed or line == "detach":
            say(f"job {job.id} stays stopped. Attach: onepod debug {job.id}")
            return False
        if not self._prompt().startswith("(Pdb "):  # the rest of a statement, or an answer
            self._send(self._current(), typed.rstrip("\r\n"))
            return True
        self._last = line = line or (self._last if self._is_typed else "")
        if line in ("q", "quit", "exit"):
            if not any(stop["raised"] for stop in self._stopped.values()):
                self._forget(*self._stopped)
                say(f"stopping job {job.id}")
                job.cancel()
                return False
            line = "continue"
        try:
            places = {process: stop["place"] for process, stop in self._stopped.items()}
            workers, command = route(line, places, self._current(), self._hosts)
            if command is None:
                self._chosen = workers
            elif command == "on":
                say(self._whereabouts())
            elif command:
                self._send(workers, command)
        except UsageError as error:
            say(f"error: {error}")
        return True

    def _send(self, workers: set[int], line: str) -> None:
        self._call.send({"workers": sorted(workers)}, os.fsencode(line))
        self._owed.update(asked := [process for process in self._stopped if process[0] in workers])

        def has_answers() -> bool:
            return not any(self._owed[process] for process in asked)

        if not self._until(has_answers, _SLOW_SECONDS) and not self._is_interrupted:
            if others := format_workers(self._workers() - workers):
                self._terminal.say(
                    "No answer yet. If this needs every host, as a sharded array does, "
                    f"press Ctrl-C and send it to the others: on {others} CMD"
                )
            self._until(has_answers)
        if self._terminal.labeller:
            self._until(bool, _SETTLE_SECONDS)

    def _until(
        self, is_done: Callable[[], object], seconds: float = 1e9, reads: bool = False
    ) -> bool:
        """Takes what hosts say, and a line if it `reads`. False after Ctrl-C or the job's end."""
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            if self._is_over or self._is_interrupted or not self._call.pending:
                return False
            if not (reply := self._call.receive(_SETTLE_SECONDS, 0 if reads else None)):
                if reads and select.select([0], [], [], 0)[0] and not self._is_over:
                    with open(0, "rb", buffering=0, closefd=False) as keys:
                        self._lines.append(keys.readline())
            elif reply.done:
                self._forget(*(process for process in self._stopped if process[0] == reply.worker))
                check([] if self._call.pending else [reply])
            elif "prompt" in reply.head:
                self._stopped[process := (reply.worker, reply.head["process"])] = reply.head
                self._unshown[process] = self._unshown.get(process, b"") + reply.data
                self._owed[process] = max(0, self._owed[process] - 1)
            else:
                self._forget((reply.worker, reply.head["process"]))
        return bool(is_done())

    def _forget(self, *processes: Process) -> None:
        for process in processes:
            for known in (self._stopped, self._owed, self._unshown):
                known.pop(process, None)

    def _show(self) -> None:
        if self._terminal.labeller:
            self._terminal.labeller.end_line(2)
        texts: dict[int, bytes] = {}
        for (worker, _), text in sorted(self._unshown.items()):
            texts[worker] = text if texts.get(worker) in (None, text) else texts[worker] + text
        self._unshown.clear()
        is_own = len(texts) == 1 and texts.keys() == self._current()
        sys.stdout.buffer.write(b"".join(texts.values()) if is_own else fold(texts))
        sys.stdout.buffer.flush()

    def _workers(self) -> set[int]:
        return {worker for worker, _ in self._stopped}

    def _current(self) -> set[int]:
        first = min((not stop["raised"], worker) for (worker, _), stop in self._stopped.items())[1]
        return self._chosen & self._workers() or {first}

    def _prompt(self) -> str:
        current = self._current()
        prompts = {stop["prompt"] for (w, _), stop in self._stopped.items() if w in current}
        return min(prompts - {_PROMPT}, default=f"(Pdb {format_workers(current)}) ")

    def _whereabouts(self) -> str:
        groups: dict[str, set[int]] = {}
        for (worker, _), stop in sorted(self._stopped.items()):
            why = f"raised {stop['raised']}" if stop["raised"] else "stopped"
            groups.setdefault(f"{why} at {stop['place']}", set()).add(worker)
        groups["not stopped"] = self._call.pending - self._workers()
        return "; ".join(f"{name_workers(who)} {what}" for what, who in groups.items() if who)
