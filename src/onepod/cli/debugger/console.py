"""Shows what stopped processes say, folded, and sends them the user's commands."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from onepod.base.threads import joinable
from onepod.cli.debugger.commands import HELP, Process, choose, label, route
from onepod.cli.debugger.keyboard import Keyboard
from onepod.cli.render.fold import fold
from onepod.cli.render.live_fold import is_in_front
from onepod.cli.render.terminal import Terminal
from onepod.jobs.base import Job
from onepod.jobs.debug.stacks import locate
from onepod.link.failures import check, name_workers
from onepod.model.errors import OnepodError, UsageError
from onepod.model.workers import select_workers
from onepod.protocol import messages as m, ops

_GATHER_SECONDS = 2.0  # for other hosts to reach the same line
_SLOW_SECONDS = 5.0
_SETTLE_SECONDS = 0.15  # for a host's other processes, and for what a step prints to the job's log
_PROMPT = "(Pdb) "
_keyboard = functools.cache(Keyboard)  # one for all jobs of --watch, since a read outlasts its job


def attach(terminal: Terminal, job: Job, workers: str | None) -> int:
    """Until the job ends, the input does, or the user detaches."""
    console = Console(terminal, job, workers)
    with _taking_keys(lambda: console):
        console.run()
    if not console.has_stopped:
        raise UsageError(f"job {job.id} has ended", "It was not stopped at any breakpoint.")
    return 0


@contextlib.contextmanager
def beside_output(terminal: Terminal, job: Job) -> Iterator[Callable[[], None]]:
    """Gives a function that attaches on a thread, unless that is attached already."""
    console: Console | None = None
    thread: threading.Thread | None = None

    def run() -> None:
        nonlocal console
        try:
            (console := Console(terminal, job, None)).run()
        except OnepodError as error:
            if not isinstance(error, UsageError):  # which only says that the job has ended
                terminal.say(f"the debugger is detached: {error}")

    def start() -> None:
        nonlocal thread
        with contextlib.suppress(OSError):
            if not (thread and thread.is_alive()) and is_in_front(0):
                thread = joinable(run)

    with _taking_keys(lambda: console):
        try:
            yield start
        finally:
            if console and thread:
                console.close()
                thread.join(1)


@contextlib.contextmanager
def _taking_keys(current: Callable[[], Console | None]) -> Iterator[None]:
    """While a process is stopped, Ctrl-C is the prompt's, and does not end the job."""

    def interrupt(*_: object) -> None:
        if not ((console := current()) and console.interrupt()):
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
        _keyboard().leave_prompt()
        _keyboard().restore()


class Console:
    def __init__(self, terminal: Terminal, job: Job, selector: str | None) -> None:
        session, key, workers = locate(job)
        self._terminal, self._job, self._keys = terminal, job, _keyboard()
        self._hosts = [host for host in session.info.hosts if host.worker in workers]
        self._first = select_workers(selector.partition(".")[0], self._hosts) if selector else ()
        self._selector = selector or ""  # of those to talk to, if they are stopped
        self._expected = set(workers)  # to stop together: those that did so last time
        self._call = session.link.call(ops.JOB_DEBUG, {"key": key}, workers)
        self._stopped: dict[Process, m.Paused] = {}
        self._owed: Counter[Process] = Counter()  # answers
        self._unshown: dict[Process, bytes] = {}
        self._last = ""
        self._is_interrupted = self._is_over = self.has_stopped = False

    def run(self) -> None:
        try:
            while self._await_stop():
                self._terminal.is_prompting = True
                self._show()
                if self._await_line() and self._obey(self._keys.lines.popleft()):
                    break
        finally:
            self._is_over, self._terminal.is_prompting = True, False
            self._call.close()

    def interrupt(self) -> bool:
        """False if Ctrl-C is not meant for the prompt."""
        self._is_interrupted = bool(self._stopped) and self._keys.is_terminal and not self._is_over
        self._keys.ring()
        return self._is_interrupted

    def close(self) -> None:
        self._is_over = True
        self._keys.ring()

    def _await_stop(self) -> bool:
        if self._stopped:
            return not self._is_over
        keys, self._terminal.is_prompting = self._keys, False
        if self.has_stopped and not keys.is_terminal:  # a script that has ended does not wait
            keys.ask("")
            self._until(lambda: bool(keys.lines))
            if keys.lines and keys.lines[0] is None:
                return False

        def has_begun() -> bool:
            return any(not self._first or p.worker in self._first for p in self._stopped)

        if not self._until(has_begun, 1) and not self._terminal.labeller and self._call.pending:
            who = name_workers(self._first) if self._first else f"job {self._job.id}"
            self._say(f"waiting for {who} to stop at a breakpoint")
        if not self._until(has_begun):
            return False
        self._until(lambda: self._expected <= {p.worker for p in self._stopped}, _GATHER_SECONDS)
        self._until(bool, _SETTLE_SECONDS)
        self._expected, self._first = {process.worker for process in self._stopped}, ()
        if not self.has_stopped and len(self._hosts) > 1:
            self._say(f"{self._whereabouts()}. To talk to others: on SEL [CMD]. More: help")
        self.has_stopped = True
        return True

    def _await_line(self) -> bool:
        """False if something else came first."""
        if not self._stopped:
            return False
        self._keys.ask(self._prompt())
        self._until(lambda: bool(self._keys.lines or self._unshown or not self._stopped))
        if self._is_interrupted:
            self._is_interrupted = False
            self._say("The job is still stopped. Type continue, detach or quit.")
        elif not self._stopped and not self._keys.lines:
            self._say(f"job {self._job.id} has gone on or ended, or another debugger has it")
        return bool(self._keys.lines and self._stopped and not self._unshown)

    def _obey(self, line: str | None) -> bool:
        """True if that is the end."""
        if self._terminal.labeller:
            self._terminal.labeller.end_line(2)
        if line is None or line.strip() == "detach":
            self._say(f"job {self._job.id} stays stopped. Attach: onepod debug {self._job.id}")
            return True
        if not self._keys.is_terminal:
            print(self._prompt() + line, flush=True)
        current = self._current()
        if self._stopped[current[0]]["prompt"] != _PROMPT:  # the rest of a statement, or an answer
            self._send(current, line)
            return False
        self._last = line = line if line.strip() or not self._keys.is_terminal else self._last
        if line.strip() in ("q", "quit", "exit"):
            if not any(stop["raised"] for stop in self._stopped.values()):
                self._say(f"stopping job {self._job.id}")
                self._is_over = True
                self._job.cancel()
                return True
            line = "continue"
        if line.strip() == "on":
            self._say(self._whereabouts())
        elif line.strip():
            self._route(line, current)
        if line.strip() in ("h", "help"):
            print(HELP, end="", flush=True)
        return False

    def _route(self, line: str, current: list[Process]) -> None:
        places = {process: stop["place"] for process, stop in self._stopped.items()}
        try:
            chosen, command = route(line, places, current, self._hosts)
        except UsageError as error:
            self._say(f"error: {error}")
            return
        if command is None:
            self._selector = label(chosen, list(places))
        else:
            self._send(chosen, command)

    def _send(self, chosen: Sequence[Process], line: str) -> None:
        for worker in {process.worker for process in self._stopped}:
            names = [process.name for process in chosen if process.worker == worker]
            self._call.send({"processes": names}, os.fsencode(line), worker)
        self._owed.update(chosen)

        def has_answers() -> bool:
            return not any(self._owed[process] for process in chosen)

        if not self._until(has_answers, _SLOW_SECONDS) and not self._is_interrupted:
            if idle := [process for process in self._stopped if process not in chosen]:
                others = label(idle, idle)
                self._say(
                    "No answer yet. If this needs every host, as a sharded array does, "
                    f"press Ctrl-C and send it to the others: on {others} CMD"
                )
            self._until(has_answers)
        self._is_interrupted = False
        if self._terminal.labeller:
            self._until(bool, _SETTLE_SECONDS)
        if self._stopped.keys() & chosen:
            self._show()

    def _until(self, is_done: Callable[[], bool], seconds: float | None = None) -> bool:
        """Takes what hosts say. False after that time, Ctrl-C, or the job's end."""
        deadline = seconds and time.monotonic() + seconds
        while not is_done():
            left = deadline and deadline - time.monotonic()
            if self._is_over or self._is_interrupted or not self._call.pending or (left or 0) < 0:
                return False
            if not (reply := self._call.receive(left, self._keys.wake)):
                if select.select([self._keys.wake], [], [], 0)[0]:
                    os.read(self._keys.wake, 64)
            elif reply.done:
                for process in [p for p in self._stopped if p.worker == reply.worker]:
                    self._forget(process)
                if reply.error and not self._call.pending:
                    check([reply])
                elif reply.error:
                    self._say(f"worker {reply.worker}: {reply.message}")
            elif "prompt" in reply.head:
                process = Process(reply.worker, reply.head["process"])
                self._stopped[process] = reply.head
                self._unshown[process] = self._unshown.get(process, b"") + reply.data
                self._owed[process] = max(0, self._owed[process] - 1)
            else:
                self._forget(Process(reply.worker, reply.head["process"]))
        return True

    def _forget(self, process: Process) -> None:
        for known in (self._stopped, self._owed, self._unshown):
            known.pop(process, None)

    def _show(self) -> None:
        unshown, self._unshown = self._unshown, {}
        if not any(unshown.values()):
            return
        texts: dict[int, list[bytes]] = {}
        for process, text in sorted(unshown.items()):
            texts.setdefault(process.worker, []).append(text)
        joined = {
            w: b"".join(all_ if len(set(all_)) > 1 else all_[:1]) for w, all_ in texts.items()
        }
        is_own = len(unshown) == 1 and list(unshown) == self._current()
        self._say("")
        text = b"".join(joined.values()) if is_own else fold(joined)
        sys.stdout.buffer.write(text if text.endswith(b"\n") else text + b"\n")
        sys.stdout.buffer.flush()

    def _current(self) -> list[Process]:
        stopped = sorted(self._stopped)
        if asking := [p for p in stopped if self._stopped[p]["prompt"] != _PROMPT]:
            return asking
        with contextlib.suppress(UsageError):
            if self._selector:
                return choose(self._selector, stopped, self._hosts)
        return sorted(stopped, key=lambda process: not self._stopped[process]["raised"])[:1]

    def _prompt(self) -> str:
        current = self._current()
        prompt = self._stopped[current[0]]["prompt"]
        return f"(Pdb {label(current, list(self._stopped))}) " if prompt == _PROMPT else prompt

    def _whereabouts(self) -> str:
        groups: dict[str, set[int]] = {}
        for process, stop in sorted(self._stopped.items()):
            why = f"raised {stop['raised']}" if stop["raised"] else "stopped"
            groups.setdefault(f"{why} at {stop['place']}", set()).add(process.worker)
        if others := self._call.pending - {process.worker for process in self._stopped}:
            groups["not stopped"] = others
        return "; ".join(f"{name_workers(workers)} {what}" for what, workers in groups.items())

    def _say(self, text: str) -> None:
        """With no text, only makes room."""
        self._keys.leave_prompt()
        if text:
            self._terminal.say(text)
        elif self._terminal.labeller:
            self._terminal.labeller.end_line(2)
