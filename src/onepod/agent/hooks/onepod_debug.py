"""pdb for a process of a job, spoken over a unix socket in the folder `debug` of the job's record.

NAME.sock  takes one caller, the latest. Each side sends lines of JSON
NAME.lock  is held while the process is stopped, which keeps the watchdog off
expired    nobody came to a stop in time, so no other waits until somebody attaches
"""

from __future__ import annotations

import _thread
import contextlib
import fcntl
import json
import os
import pdb
import re
import select
import socket
import sys
import time
from types import FrameType, TracebackType
from typing import Any

_WAIT = "30m"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_PROMPT = "(Pdb) "
_HOOKS = ("onepod_*", "sitecustomize")  # no step leads into these modules
_LOOK_SECONDS = 0.2
_record = ""
_debuggers: dict[tuple[int, int], _Debugger] = {}  # by process and thread
_said: set[str] = set()


def install(record: str) -> None:
    global _record
    _record = record


def at_breakpoint(frame: FrameType, secrets: list[str]) -> None:
    if _may_stop():
        key = (os.getpid(), _thread.get_ident())
        debugger = _debuggers.get(key) or _debuggers.setdefault(key, _Debugger(secrets))
        debugger.set_trace(frame)


def after_crash(error: BaseException, traceback: TracebackType, secrets: list[str]) -> None:
    sys.settrace(None)
    if stepping := _debuggers.get((os.getpid(), _thread.get_ident())):
        stepping.channel.close()
    if _may_stop():
        debugger = _Debugger(secrets, type(error).__name__)
        debugger.reset()
        debugger.interaction(None, traceback)
        debugger.channel.close()
        if _is_ending():  # it has nothing to save, and its peers may be waiting for it
            os._exit(1)


def _may_stop() -> bool:
    if not os.path.exists(f"{_record}/keeper.sock"):
        _say("no debugger can attach here, as on GKE, so the program goes on", once=True)
        return False
    return not _is_ending() and not os.path.exists(f"{_record}/debug/expired")


def _is_ending() -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(f"{_record}/stop") > 0
    return True


def _wait() -> tuple[str, float]:
    """As the user wrote it, and in seconds."""
    text = os.environ.get("ONEPOD_DEBUG_WAIT", "").strip() or _WAIT
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh]?)", text):
        return match[1] + (match[2] or "s"), float(match[1]) * _UNITS[match[2]]
    _say(f"ONEPOD_DEBUG_WAIT takes a time such as 90s, 10m or 2h, not {text!r}", once=True)
    return _WAIT, float(_WAIT[:-1]) * _UNITS[_WAIT[-1]]


def _say(text: str, once: bool = False) -> None:
    if not (once and text in _said):
        _said.add(text)
        with contextlib.suppress(OSError):
            os.write(2, f"onepod: {text}\n".encode(errors="replace"))


def _short(text: str) -> str:
    """Without the current folder, which may differ from host to host."""
    with contextlib.suppress(OSError):
        return text.replace(os.getcwd() + "/", "", 1) if os.getcwd() != "/" else text
    return text


class _Debugger(pdb.Pdb):
    def __init__(self, secrets: list[str], raised: str = "") -> None:
        channel: Any = _Channel(self, secrets)
        self.channel = channel
        self.raised = raised
        super().__init__(stdin=channel, stdout=channel, skip=_HOOKS, nosigint=True)

    def place(self) -> str:
        frame, line = self.stack[-1]
        return f"{_short(frame.f_code.co_filename)}:{line}"

    def entry(self) -> str:
        return f"> {self.format_stack_entry(self.stack[self.curindex], pdb.line_prefix)}\n"

    def format_stack_entry(self, *args: Any, **options: Any) -> str:
        return _short(super().format_stack_entry(*args, **options))

    def set_continue(self) -> None:
        self.channel.close()
        super().set_continue()

    def do_run(self, arg: str) -> None:
        """Only shows the variable of that name. pdb's restart would end the job."""
        self.default(self.lastcmd)

    do_restart = do_run


class _Channel:
    """pdb's input and output. It is open from a stop until `continue`, also between steps."""

    encoding = "utf-8"

    def __init__(self, debugger: _Debugger, secrets: list[str]) -> None:
        self._debugger, self._secrets = debugger, secrets
        self._opened = contextlib.ExitStack()
        self._listener: socket.socket | None = None
        self._caller: socket.socket | None = None
        self._printed = ""
        self._heard = b""

    def write(self, text: str) -> int:
        self._printed += text
        return len(text)

    def flush(self) -> None:
        """Output goes with the next prompt, whole, so that no secret in it is cut in two."""

    def isatty(self) -> bool:
        return False

    def readline(self) -> str:
        text, self._printed = self._printed, ""
        cut = len(text) - len(_PROMPT) if text.endswith(_PROMPT) else text.rfind("\n") + 1
        try:
            listener = self._listener or self._open()
            self._tell(text[:cut], text[cut:])
            if (line := self._next_line(listener, text[cut:])) is not None:
                return line + "\n"
        except OSError as error:
            _say(f"the program goes on, since no debugger can attach: {error}", once=True)
        self._debugger.clear_all_breaks()
        return "continue\n"

    def close(self) -> None:
        self._hang_up()
        with contextlib.suppress(OSError):
            self._opened.close()
        self._listener = None

    def _open(self) -> socket.socket:
        os.makedirs(folder := f"{_record}/debug", 0o700, exist_ok=True)
        name, enter = f"{time.time_ns():x}{os.urandom(3).hex()}", self._opened.enter_context
        fcntl.flock(enter(open(f"{folder}/{name}.lock", "wb")), fcntl.LOCK_EX)  # noqa: SIM115
        self._opened.callback(os.unlink, f"{folder}/{name}.lock")
        listener = enter(socket.socket(socket.AF_UNIX))
        self._opened.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        short = f"/proc/self/fd/{descriptor}"  # the folder's own path may be too long for a socket
        listener.bind(f"{short if os.path.isdir(short) else folder}/{name}.sock")
        self._opened.callback(os.unlink, f"{folder}/{name}.sock")
        listener.listen()
        self._listener = listener
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        why = f" by {self._debugger.raised}" if self._debugger.raised else ""
        _say(
            f"stopped at {self._debugger.place()}{why}. It goes on after {_wait()[0]} with no "
            f"command. Attach: onepod debug {os.environ.get('ONEPOD_JOB', '')}"
        )
        return listener

    def _next_line(self, listener: socket.socket, prompt: str) -> str | None:
        """None if the program has to go on."""
        (words, seconds), since = _wait(), time.monotonic()
        while not _is_ending():
            if b"\n" in self._heard:
                message, _, self._heard = self._heard.partition(b"\n")
                if (line := json.loads(message)) is not None:
                    return str(line)
                since = time.monotonic()  # the user is at work on another host
                continue
            if time.monotonic() > since + seconds:
                _say(f"no command for {words}: the program goes on, and passes its breakpoints")
                os.close(os.open(f"{_record}/debug/expired", os.O_CREAT, 0o600))
                break
            poller = select.poll()
            for sock in filter(None, (listener, self._caller)):
                poller.register(sock, select.POLLIN)
            ready = dict(poller.poll(_LOOK_SECONDS * 1000))
            if self._caller and self._caller.fileno() in ready:
                self._receive(self._caller)
            elif ready:
                self._hang_up()
                self._caller = listener.accept()[0]
                self._caller.settimeout(seconds)
                self._send({"secrets": self._secrets})
                self._tell(self._debugger.entry(), prompt)
        return None

    def _receive(self, caller: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if data := caller.recv(1 << 16):
                self._heard += data
                return
        self._hang_up()

    def _tell(self, text: str, prompt: str) -> None:
        place, raised = self._debugger.place(), self._debugger.raised
        self._send({"text": text, "prompt": prompt, "place": place, "raised": raised})

    def _send(self, message: object) -> None:
        try:
            if self._caller:
                flags = getattr(socket, "MSG_NOSIGNAL", 0)  # a program may not ignore SIGPIPE
                self._caller.sendall(json.dumps(message).encode() + b"\n", flags)
        except OSError:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._caller:
            self._caller.close()
        self._caller, self._heard = None, b""
