"""Follows one cell on all its hosts, and shows what they give. It never waits for a stuck one."""

from __future__ import annotations

import math
import queue
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from onepod.base.threads import spawn
from onepod.hosts.session import Session
from onepod.jobs.kernel.fold import Fold
from onepod.jobs.kernel.screen import Screen
from onepod.link.client import Parked, Stream
from onepod.link.failures import name_workers
from onepod.model.workers import GREETING, format_workers
from onepod.protocol import messages as m, ops, wire
from onepod.protocol.call import Reply

_LINE_SECONDS, _PLOT_SECONDS = 0.3, 2.0  # for the other hosts to give the same; a prompt too
_FAILURE_SECONDS = 1.0  # for them to end, once one has failed or all were interrupted
_OUTAGE_SECONDS, _ASK_CLOUD_SECONDS = 600.0, 5.0
_LONGEST_LINE = 1 << 20
_GREETING = re.compile(GREETING)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")  # of an object, which differs on every host
_LINES = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")


class Cell:
    def __init__(
        self, session: Session, args: m.CellArgs, workers: Sequence[int], screen: Screen
    ) -> None:
        self.ends: dict[int, m.CellEvent] = {}
        self.lost: dict[int, Reply] = {}  # the hosts that gave an error in place of an end
        self.is_interrupted = False
        self._session, self._args, self._workers, self._screen = session, args, workers, screen
        self._replies = queue.Queue["Reply[m.Empty, m.CellHead] | Exception"](1000)
        self._fold = Fold[Callable[[list[int]], None]](workers)
        self._held = defaultdict[tuple[int, int], bytes](bytes)  # lines and events that have begun
        self._counts = Counter[tuple[int, str]]()  # of each worker's plots and prompts
        self._plots_shown = 0
        self._answers: list[str | None] = []
        self._give_up_at = math.inf
        self._asked_cloud_at = 0.0
        self._is_left = False

    @property
    def running(self) -> list[int]:
        return [w for w in self._workers if w not in self.ends and w not in self.lost]

    def follow(self, begun: Parked) -> None:
        following: m.CellArgs = {**self._args, "size": 0}
        link, workers = self._session.link, self._workers
        stream = Stream(link, ops.KERNEL_CELL, following, workers, self._keep_trying)
        stream.adopt(begun)
        spawn(self._read, stream)
        try:
            try:
                self._take_replies()
            except KeyboardInterrupt:
                self.is_interrupted = True
                self._tell({"kind": "interrupt"}, self.running)
                self._give_up_at = time.monotonic() + _FAILURE_SECONDS
                self._take_replies()
        finally:
            self._is_left = True
            if stream.pending & {*self.running}:
                stream.cancel()
            for worker in self._workers:
                self._end(worker)
            self._show()

    def _read(self, stream: Stream[m.Empty, m.CellHead]) -> None:
        """On a thread, since a stream cannot be waited for with a timeout."""
        try:
            for reply in stream:
                while not self._put(reply):
                    pass
        except Exception as error:
            self._put(error)
            stream.close()

    def _put(self, reply: Reply[m.Empty, m.CellHead] | Exception) -> bool:
        try:
            if not self._is_left:
                self._replies.put(reply, timeout=1)
        except queue.Full:
            return False
        return True

    def _keep_trying(self, seconds: float) -> bool:
        if seconds > 1 and time.monotonic() > self._asked_cloud_at + _ASK_CLOUD_SECONDS:
            from onepod.lifecycle.find import explain_outage

            self._asked_cloud_at = time.monotonic()
            explain_outage(self._session.realm, self._session.info)
        return not self._is_left and seconds < _OUTAGE_SECONDS

    def _take_replies(self) -> None:
        while len(self.ends) + len(self.lost) < len(self._workers):
            if (now := time.monotonic()) >= self._give_up_at:
                return
            until = min(self._fold.due() or math.inf, self._give_up_at, now + 60)
            try:
                self._take(self._replies.get(timeout=max(0, until - now)))
                for _ in range(self._replies.qsize()):
                    self._take(self._replies.get())
            except queue.Empty:
                pass
            self._show()

    def _show(self) -> None:
        for workers, show in self._fold.ready(time.monotonic()):
            show(workers)

    def _take(self, reply: Reply[m.Empty, m.CellHead] | Exception) -> None:
        if isinstance(reply, Exception):
            raise reply
        worker, head = reply.worker, reply.head
        if reply.error:
            self.lost[worker] = reply
            self._end(worker, has_failed=True)
        elif "stream" in head:
            self._take_output(worker, head["stream"], reply.data)
        elif "at" in head:
            self._held[worker, 0] = self._held[worker, 0][: head["at"]] + reply.data
            if "n" in head:
                self._take_event(worker, wire.decode(self._held.pop((worker, 0))))

    def _take_output(self, worker: int, stream: int, data: bytes, is_end: bool = False) -> None:
        text = self._held.pop((worker, stream), b"") + data
        whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        if is_end or len(text) - whole > _LONGEST_LINE:
            text += b"\n" * (whole < len(text))
            whole = len(text)
        self._held[worker, stream], due = text[whole:], time.monotonic() + _LINE_SECONDS
        lines = _LINES.findall(text, 0, whole) if len(self._workers) > 1 else [text[:whole]]
        for line in (_GREETING.sub(b"*", line) for line in lines if line):
            self._fold.add(worker, (stream, line), partial(self._show_line, stream, line), due)

    def _take_event(self, worker: int, event: m.CellEvent) -> None:
        kind, now = event["kind"], time.monotonic()
        self._flush(worker)
        if kind == "end":
            self.ends[worker] = event
            self._end(worker, has_failed="error" in event)
        elif kind == "input" or "bundle" in event:
            self._counts[worker, kind] += 1
            number = self._counts[worker, kind]
            show = partial(self._ask if kind == "input" else self._plot, event, number)
            self._fold.add(worker, (kind, number), show, now + _PLOT_SECONDS)
        elif kind == "display":
            key = event["how"], _ADDRESS.sub("", event["text"])
            self._fold.add(worker, key, partial(self._show_text, event), now + _LINE_SECONDS)

    def _flush(self, worker: int) -> None:
        for stream in (1, 2):
            if self._held.get((worker, stream)):
                self._take_output(worker, stream, b"", is_end=True)

    def _end(self, worker: int, has_failed: bool = False) -> None:
        self._flush(worker)
        self._fold.end(worker)
        if has_failed:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _FAILURE_SECONDS)

    def _label(self, workers: list[int]) -> str:
        return f"[{format_workers(workers)}] " * (len(self._workers) > 1)

    def _show_line(self, stream: int, line: bytes, workers: list[int]) -> None:
        self._screen.write(stream, self._label(workers) + line.decode(errors="replace"))

    def _show_text(self, event: m.CellEvent, workers: list[int]) -> None:
        label, text = self._label(workers), event["text"]
        if text:
            text = f"{label.strip()}\n{text}" if label and "\n" in text else label + text
        self._screen.display(event["how"], text, None)

    def _plot(self, event: m.CellEvent, number: int, workers: list[int]) -> None:
        """Or a table. The cell's first, second and so on, each from the first host that has one."""
        if number > self._plots_shown:
            self._plots_shown, bundle = number, event["bundle"]
            if not bundle:
                self._screen.write(1, f"From {name_workers(workers[:1])}:\n" * bool(event["text"]))
                answer = self._tell({"kind": "bundle", "index": event["index"]}, workers[:1], 60)
                bundle = answer.get(workers[0], {}).get("bundle")
            self._screen.display(event["how"], event["text"], bundle)

    def _ask(self, event: m.CellEvent, number: int, workers: list[int]) -> None:
        """Every host gets the same answer to its first prompt, its second, and so on."""
        if self._is_left or self.is_interrupted:
            return
        if number > len(self._answers):
            self._answers.append(self._screen.ask(event["text"], event["is_hidden"]))
        self._tell({"kind": "answer", "text": self._answers[number - 1]}, workers, 60)

    def _tell(
        self, ask: m.KernelAsk, workers: Sequence[int], patience: float = _FAILURE_SECONDS
    ) -> dict[int, m.KernelAnswer]:
        ask = {**ask, "id": self._args["id"]}
        return self._session.link.poll(ops.KERNEL_ASK, ask, workers, patience) if workers else {}
