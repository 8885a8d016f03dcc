"""A Jupyter kernel on this machine, which passes a notebook's cells to the pod's."""

from __future__ import annotations

import contextlib
import json
import os
from functools import cached_property
from typing import Any, ClassVar

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel as JupyterKernel
from IPython.core.inputtransformer2 import TransformerManager

import onepod
from onepod.api.choose import open_session
from onepod.config.load import load_project
from onepod.jobs.kernel.client import Kernel
from onepod.jobs.kernel.screen import Screen
from onepod.lifecycle.reach import Reach
from onepod.model.errors import OnepodError
from onepod.model.progress import Progress
from onepod.model.realm import Realm
from onepod.protocol import messages as m

_MESSAGES = {"result": "execute_result", "display": "display_data", "update": "update_display_data"}
_OK = {"status": "ok", "payload": [], "user_expressions": {}}


def main() -> None:
    IPKernelApp.launch_instance(kernel_class=PodKernel)


class _Notebook(Screen, Progress):
    is_rich = True

    def __init__(self, kernel: PodKernel) -> None:
        self._kernel = kernel
        self.first_error: dict[str, Any] = {}
        self.may_ask = False

    def note(self, text: str) -> None:
        self.write(2, f"onepod: {text}\n" * bool(text))

    def waiting(self, text: str) -> None:
        self.note(text)

    def write(self, stream: int, text: str) -> None:
        if text:
            self._send("stream", {"name": "stdout" if stream == 1 else "stderr", "text": text})

    def display(self, how: str, text: str, bundle: m.Bundle | None) -> None:
        bundle = bundle or {"data": {"text/plain": text}, "metadata": {}}
        if how == "clear":
            self._send("clear_output", {"wait": bundle["metadata"].get("wait", False)})
        elif how == "result":
            count = {"execution_count": self._kernel.execution_count}
            self._send(_MESSAGES[how], {key: bundle[key] for key in ("data", "metadata")} | count)
        else:
            self._send(_MESSAGES[how], bundle)

    def error(self, error: m.Raised) -> None:
        content = {"ename": error["name"], "evalue": error["value"], "traceback": error["lines"]}
        self.first_error = self.first_error or content
        self._send("error", content)

    def ask(self, prompt: str, is_hidden: bool) -> str | None:
        if not self.may_ask:
            return None
        with contextlib.suppress(EOFError):
            return str((self._kernel.getpass if is_hidden else self._kernel.raw_input)(prompt))
        return None

    def _send(self, kind: str, content: dict[str, Any]) -> None:
        self._kernel.send_response(self._kernel.iopub_socket, kind, content)


class PodKernel(JupyterKernel):
    implementation, implementation_version = "onepod", onepod.__version__
    banner = "Cells run on all hosts of the pod. Also: %%on 0,2   %interrupt   %restart"
    language_info: ClassVar[dict[str, object]] = {  # type: ignore[misc]
        "name": "python",
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "pygments_lexer": "ipython3",
        "nbconvert_exporter": "python",
    }

    @cached_property
    def _screen(self) -> _Notebook:
        return _Notebook(self)

    @cached_property
    def _pod(self) -> Kernel:
        """Found at the first cell, whose output can say what is wrong."""
        home, emulated, pod, variables = json.loads(os.environ["ONEPOD_KERNEL"])
        project = load_project(None, variables)
        if emulated:
            self._screen.note("using the emulated cloud")
        session = open_session(Realm(home, emulated), project, pod, self._screen)
        return Kernel(Reach(session), variables)

    async def do_execute(
        self, code: str, silent: bool, *_: Any, allow_stdin: bool = False, **__: Any
    ) -> dict[str, Any]:
        screen = self._screen
        screen.first_error, screen.may_ask, self._allow_stdin = {}, allow_stdin, allow_stdin
        try:
            if not silent:  # such as an editor's own probes, which must not start a job
                self._pod.run(code, screen)
        except (Exception, KeyboardInterrupt) as error:  # or the cell would wait for ever
            name = type(error).__name__
            screen.error({"name": name, "value": str(error), "lines": [str(error) or name]})
        status = {"status": "error", **screen.first_error} if screen.first_error else _OK
        return {**status, "execution_count": self.execution_count}

    async def do_complete(self, code: str, cursor_pos: int) -> dict[str, Any]:
        found = self._ask({"kind": "complete", "text": code, "index": cursor_pos})
        return {
            "status": "ok",
            "matches": found.get("matches", []),
            "cursor_start": found.get("start", cursor_pos),
            "cursor_end": found.get("end", cursor_pos),
            "metadata": {},
        }

    async def do_inspect(self, code: str, cursor_pos: int, *_: Any, **__: Any) -> dict[str, Any]:
        text = self._ask({"kind": "inspect", "text": code, "index": cursor_pos}).get("text")
        data = {"text/plain": text} if text else {}
        return {"status": "ok", "found": bool(text), "data": data, "metadata": {}}

    async def do_is_complete(self, code: str) -> dict[str, Any]:
        status, indent = TransformerManager().check_complete(code)
        return {"status": status, "indent": " " * (indent or 0)}

    async def do_shutdown(self, restart: bool) -> dict[str, Any]:
        """Closing a notebook leaves the pod's kernel, whose weights may have taken long to load."""
        with contextlib.suppress(OnepodError):
            if restart:
                self._pod.stop()
        return {"status": "ok", "restart": restart}

    def _ask(self, ask: m.KernelAsk) -> m.KernelAnswer:
        with contextlib.suppress(OnepodError):
            return self._pod.ask(ask)
        return {}
