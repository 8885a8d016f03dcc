"""Runs cells in IPython, and turns what it would show into events."""

from __future__ import annotations

import base64
import builtins
import contextlib
import getpass
import json
import os
import signal
import sys
import warnings
from typing import Any, Sequence

from IPython.core.completer import provisionalcompleter, rectify_completions
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.tokenutil import token_at_cursor

from onepod.agent.kernel import calls
from onepod.agent.kernel.reload import Reloader
from onepod.agent.kernel.server import Server
from onepod.agent.secrets import mask
from onepod.protocol import kernel, messages as m

_TEXT = "text/plain"


class _Results(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        Shell.one.show("result", format_dict, md_dict)


class _Displays(DisplayPublisher):
    def publish(self, data: Any, metadata: Any = None, *_: Any, **options: Any) -> None:
        kind = "update" if options.get("update") else "display"
        Shell.one.show(kind, data, metadata, options.get("transient"))

    def clear_output(self, wait: bool = False) -> None:
        Shell.one.show("clear", {}, {"wait": wait})


class Shell(InteractiveShell):
    one: Shell
    _server: Server
    _secrets: Sequence[str]
    _error: m.Raised | None = None

    @classmethod
    def serve(cls, server: Server, record: str, secrets: Sequence[str]) -> None:
        from traitlets.config import Config

        config = Config()
        config.HistoryManager.enabled = False
        config.IPCompleter.use_jedi = False  # which guesses, where these objects exist
        os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
        self = cls.one = cls.instance(
            config=config,
            ipython_dir=record,
            displayhook_class=_Results,
            display_pub_class=_Displays,
            display_page=True,
            cache_size=0,  # an old result would hold its array on the chips
            xmode="Plain",
        )
        self._server, self._secrets = server, secrets
        self._run_cells()

    def init_virtualenv(self) -> None:
        """This is the project's Python already."""

    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` asks for none."""

    def ask_exit(self) -> None:
        raise UsageError("The kernel outlasts its clients. End it with: onepod python --stop")

    def show(self, how: str, data: Any, metadata: Any, transient: Any = None) -> None:
        text = self._masked(data.get(_TEXT, ""))
        event: m.CellEvent = {"kind": "display", "how": how, "text": text}
        assert self._server.cell
        if self._server.cell.order["is_rich"] and (data.keys() != {_TEXT} or transient):
            bundle = {"data": data, "metadata": metadata or {}, "transient": transient or {}}
            event["bundle"] = self._masked(json.loads(json.dumps(bundle, default=_encoded)))
        self._server.emit(event)

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        error = {"name": etype.__name__, "value": calls.words_of(evalue), "lines": stb}
        self._error = self._masked(error)

    def show_usage_error(self, exc: Any) -> None:
        self._showtraceback(type(exc), exc, [f"UsageError: {exc}"])

    def _run_cells(self) -> None:
        server, reloader = self._server, Reloader(os.getcwd(), self.user_ns)
        self.ast_transformers.append(reloader)
        server.queries = {"complete": self._complete, "inspect": self._describe}
        vars(builtins)["input"] = self._input
        vars(getpass)["getpass"] = lambda prompt="Password: ", stream=None: self._input(
            prompt, True
        )
        sys.breakpointhook = _breakpoint
        warnings.filterwarnings("ignore", "os.fork", module="pty")  # JAX's, at a harmless `!ls`
        warnings.filterwarnings("ignore", "To exit: ", module="IPython")
        formatter: Any = self.display_formatter
        _allow_interrupts(False)
        while True:
            with server.next_cell() as cell:
                order, self._error, self.execution_count = cell.order, None, cell.number
                formatter.active_types = formatter.format_types if order["is_rich"] else [_TEXT]
                server.emit(self._run(order, reloader))
            _log([event for _, event in cell.events])

    def _run(self, order: m.Cell, reloader: Reloader) -> m.CellEvent:
        end: m.CellEvent = {"kind": "end"}
        try:
            try:
                _allow_interrupts(True)
                with reloader.up_to_date():
                    if "call" in order:
                        end["result"] = calls.run(order["call"], self.user_ns)
                    elif _is_fine(self.run_cell(order["code"], store_history=True)):
                        self._error = None  # one that the cell has shown, and got over
            finally:
                _allow_interrupts(False)
        except BaseException as error:
            self._error = self._masked(calls.described(error))
        return {**end, "error": self._error} if self._error else end

    def _input(self, prompt: object = "", is_hidden: bool = False) -> str:
        assert self._server.cell
        answers, text = self._server.cell.answers, self._masked(str(prompt))
        self._server.emit({"kind": "input", "text": text, "is_hidden": is_hidden})
        if (answer := answers.get()) is None:
            raise EOFError("there is no input to read")
        return answer

    def _complete(self, ask: m.KernelAsk) -> m.KernelAnswer:
        code, at = ask["text"] or "", ask["index"]
        with contextlib.suppress(Exception), provisionalcompleter():
            found = list(rectify_completions(code, self.Completer.completions(code, at)))
            matches = self._masked([each.text for each in found])
            return {"matches": matches, "start": found[0].start, "end": found[0].end}
        return {}

    def _describe(self, ask: m.KernelAsk) -> m.KernelAnswer:
        with contextlib.suppress(Exception):
            name = token_at_cursor(ask["text"] or "", ask["index"])
            return {"text": self._masked(self.object_inspect_text(name))}
        return {}

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._masked(each) for each in value]
        return mask(value, self._secrets).decode() if isinstance(value, str) else value


def _is_fine(result: Any) -> bool:
    """A piped script may end with `sys.exit(0)`."""
    error = result.error_in_exec
    return bool(result.success) or (isinstance(error, SystemExit) and error.code in (None, 0))


def _allow_interrupts(allows: bool) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler if allows else lambda *_: None)


def _encoded(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else repr(value)


def _breakpoint() -> None:
    """Each host's pdb reads the same lines, so they step together."""
    import pdb

    pdb.Pdb(stdout=None, nosigint=True, readrc=False).set_trace(sys._getframe(1))


def _log(events: list[m.CellEvent]) -> None:
    """For `onepod logs`. The cell's follower has stopped reading the log."""
    with contextlib.suppress(Exception):
        for event in events:
            if event.get("how") == "result":
                print(event["text"])
            elif "error" in event:
                print(kernel.plain("\n".join(event["error"]["lines"])), file=sys.stderr)
