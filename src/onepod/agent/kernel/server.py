"""The kernel's socket. Threads answer the agent, and the main thread runs the cells.

What a cell prints goes into the job's log. All else is an event, which has the log's length at that
moment. The latest cell's events are kept, so that a client can sleep and then go on from anywhere.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections import deque
from queue import SimpleQueue
from typing import IO, Callable, Iterator

from onepod.agent.kernel.traced import CELL
from onepod.base import disk, sockets
from onepod.base.threads import spawn
from onepod.protocol import kernel, messages as m, wire

_KEPT_BYTES = 256 << 20
_BEGIN_SECONDS, _HANDOVER_SECONDS = 5.0, 0.05


class Cell:
    def __init__(self, order: m.Cell, number: int) -> None:
        self.order, self.number = order, number
        self.events: list[tuple[int, m.CellEvent]] = []
        self.answers: SimpleQueue[str | None] = SimpleQueue()
        self.sent = 0  # how many events its latest follower has got, or -1 if it has none
        self.is_over = False


class Server:
    def __init__(self, record: str, lag: float) -> None:
        self.cell: Cell | None = None
        self.queries: dict[str, Callable[[m.KernelAsk], m.KernelAnswer]] = {}
        self._record, self._lag = record, lag
        self._changed = threading.Condition()
        self._orders: SimpleQueue[Cell] = SimpleQueue()
        self._reserved: tuple[str, object] | None = None
        self._begun: deque[str] = deque(maxlen=1000)
        self._sizes: deque[tuple[int, int]] = deque()  # of displays that are kept, by index
        self._kept = 0
        spawn(self._listen, sockets.listen(f"{record}/{kernel.SOCKET}"))

    @contextlib.contextmanager
    def next_cell(self) -> Iterator[Cell]:
        cell = self._orders.get()
        self._sizes, self._kept = deque(), 0
        with disk.lock(path := f"{self._record}/{kernel.BUSY}"):
            self.emit({"kind": "begin"})
            yield cell
            os.utime(path)

    def emit(self, event: m.CellEvent) -> None:
        """Waits a moment for it to leave, so that what is printed next does not overtake it."""
        assert self.cell
        if self._lag and event["kind"] != "begin":  # for what was printed to reach the log
            time.sleep(self._lag)
        cell, offset = self.cell, self._log_length()
        with self._changed:
            if cell.is_over:  # a thread that the cell left behind
                return
            cell.events.append((offset, event))
            cell.is_over, count = event["kind"] == "end", len(cell.events)
            self._changed.notify_all()
            # A cell that crashes at once has its last words shown only if its beginning has left.
            patience = _BEGIN_SECONDS if event["kind"] == "begin" else _HANDOVER_SECONDS
            self._changed.wait_for(lambda: cell.sent in (-1, count), patience)
            if event["kind"] == "display":
                self._forget_old(cell, count - 1, len(wire.encode(event)))

    def _forget_old(self, cell: Cell, index: int, size: int) -> None:
        self._sizes.append((index, size))
        self._kept += size
        while self._kept > _KEPT_BYTES and len(self._sizes) > 1:
            index, size = self._sizes.popleft()
            cell.events[index] = cell.events[index][0], {"kind": "gone"}
            self._kept -= size

    def _log_length(self) -> int:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # a cell may have put anything there
                stream.flush()
        with contextlib.closing(sockets.connect(f"{self._record}/keeper.sock")) as monitor:
            monitor.sendall(kernel.ASK_LENGTH)
            return int(b"".join(iter(lambda: monitor.recv(4096), b"")).lstrip(b"."))

    def _listen(self, listener: socket.socket) -> None:
        for sock in sockets.accepted(listener):
            spawn(self._serve, sock)

    def _serve(self, sock: socket.socket) -> None:
        def reply(answer: m.KernelAnswer) -> None:
            sock.sendall(kernel.pack(0, answer))

        with sock, sock.makefile("rb") as file, contextlib.suppress(OSError, ValueError):
            ask: m.KernelAsk = json.loads(file.readline())
            if ask["kind"] == "run" and not self._begin(ask["id"], file, reply):
                return
            if ask["kind"] not in ("run", "follow"):
                reply(self._answer(ask))
            elif (cell := self.cell) and cell.order["id"] == ask["id"]:
                self._send_events(sock, cell, ask["index"], ask["is_shown"])
            else:
                sock.sendall(kernel.pack(0, {"kind": "end", "is_gone": True}, is_last=True))

    def _begin(self, id: str, file: IO[bytes], reply: Callable[[m.KernelAnswer], None]) -> bool:
        """Holds its place until every host has one, so that all run cells in the same order."""
        with self._changed:
            running = self.cell.order["id"] if self.cell and not self.cell.is_over else id
            if running != id or (self._reserved and self._reserved[0] != id):
                reply({"where": self._where() or "a cell that is starting"})
                return False
            self._reserved = mine = (id, file)
        try:
            # After a cell on some hosts, all take the highest number, so that tracebacks fold.
            reply({"number": self.cell.number + 1 if self.cell else 1})
            number, order = int(file.readline()), json.loads(file.readline())
            with self._changed:
                if id not in self._begun:
                    self._begun.append(id)
                    self.cell = Cell(order, number)
                    self._orders.put(self.cell)
            return True
        finally:
            with self._changed:
                self._reserved = None if self._reserved is mine else self._reserved

    def _send_events(self, sock: socket.socket, cell: Cell, index: int, is_shown: bool) -> None:
        """Every host makes the same plot, so only one sends more than its text unasked."""
        try:
            while True:
                with self._changed:
                    cell.sent = index
                    self._changed.notify_all()
                    while index == len(cell.events):
                        if cell.is_over:
                            return
                        self._changed.wait()
                    offset, event = cell.events[index]
                if "bundle" in event and not is_shown:
                    event = {**event, "bundle": None}
                sock.sendall(kernel.pack(offset, {**event, "index": index}, event["kind"] == "end"))
                index += 1
        finally:
            cell.sent = -1

    def _answer(self, ask: m.KernelAsk) -> m.KernelAnswer:
        cell, kind = self.cell, ask["kind"]
        if kind in self.queries:
            return self.queries[kind](ask)
        if cell and ask.get("id") in (None, cell.order["id"]):
            if kind == "bundle":
                return {"bundle": cell.events[ask["index"]][1].get("bundle")}
            if kind == "answer":
                cell.answers.put(ask["text"])
            elif kind == "interrupt" and not cell.is_over:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        return {"where": self._where()}

    def _where(self) -> str:
        """The deepest line of the user's own that the running cell is at. "" if none runs."""
        if not self.cell or self.cell.is_over:
            return ""
        top, root = sys._current_frames()[threading.main_thread().ident or 0], os.getcwd() + "/"
        frames = [(f.f_code.co_filename, f.f_code.co_name, n) for f, n in traceback.walk_stack(top)]
        for depth, (file, function, line) in enumerate(frames):
            inside = f", in {frames[depth - 1][1]}" if depth else ""
            if file.startswith(CELL):
                name = "the cell" if function == "<module>" else function
                return f"line {line} of {name}{inside}"
            if file.startswith(root) and "site-packages" not in file:
                return f"{function} ({file[len(root) :]}:{line}){inside}"
        return frames[0][1]
