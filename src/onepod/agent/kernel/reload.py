"""Before each cell, brings the project's modules up to date with their files.

If only the bodies of functions have changed, those get their new code in place. Any other edit runs
the module again, and those that import it. JAX forgets what it has traced unless it is known never
to have run what was edited. IPython's autoreload does neither that, nor reach into `jax.jit`.
"""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import sys
import time
from collections import defaultdict
from importlib import invalidate_caches
from typing import Any, Iterator

from onepod.agent.kernel import patch
from onepod.agent.kernel.source import Source, defined_in, used_on_import
from onepod.agent.kernel.traced import CELL, Traced

_ABSENT = object()
_GONE = "onepod: {} is gone, but its code stays until %restart"
_FAILED = (
    "onepod: no cell runs until {} can be run again. The variables are kept.\n"
    "  Fix it, or guard what may run only once, such as absl's flags, with `if` or `try`."
)


class Reloader(ast.NodeTransformer):
    def __init__(self, root: str, namespace: dict[str, Any]) -> None:
        self._root, self._namespace, self._traced = root + "/", namespace, Traced()
        self._seen = set(sys.modules)
        self._sources: dict[str, Source] = {}  # in the order in which their imports ended
        self._marks: dict[str, object] = {}  # of each one's file; None if it has to be run again
        self._functions: dict[str, patch.Functions] = defaultdict(patch.Functions)
        self._imported: dict[str, tuple[str, str]] = {}  # by the name that a cell gave it
        self._defined: dict[str, tuple[str, set[str]]] = {}  # in cells: its text, and its functions

    @contextlib.contextmanager
    def up_to_date(self) -> Iterator[None]:
        began = time.time_ns()
        try:
            self._reload()
            yield
        finally:
            self._note_new_modules(began)

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        """IPython shows it each cell, which may import names or edit an earlier function."""
        for node in cell.body:
            if isinstance(node, ast.ImportFrom) and node.module:
                for alias in node.names:
                    name = alias.asname or alias.name
                    key = f"{node.module}.*" if name == "*" else name
                    self._imported[key] = node.module, alias.name
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                text, functions = self._defined.get(node.name, ("", set()))
                self._defined[node.name] = ast.dump(node), defined_in(node)
                is_edit = text not in ("", ast.dump(node))
                if is_edit and self._traced.has_any((CELL, name) for name in functions):
                    self._traced.clear_caches()
        return cell

    def _note_new_modules(self, began: int) -> None:
        if new := sys.modules.keys() - self._seen:
            self._seen |= new
            for name, module in [each for each in list(sys.modules.items()) if each[0] in new]:
                with contextlib.suppress(Exception):  # anything may stand for a module
                    path = os.path.abspath(vars(module)["__file__"])
                    if path.startswith(self._root) and "site-packages" not in path:
                        self._note(name, path, began)

    def _note(self, name: str, path: str, began: int) -> None:
        if path.endswith(".py"):
            self._sources[name] = Source(path)
            is_sure = os.stat(path).st_ctime_ns < began  # that this is the text which was imported
            self._marks[name] = _mark(path) if is_sure else None

    def _reload(self) -> None:
        invalidate_caches()
        for name in [name for name in self._sources if name not in sys.modules]:
            del self._sources[name]
            self._seen.discard(name)  # so that it is watched again if it is imported again
        sources = self._sources
        marks = {name: _mark(source.path) for name, source in sources.items()}
        for name in [name for name, mark in marks.items() if not mark and self._marks[name]]:
            self._marks[name] = None
            print(_GONE.format(self._file(name)), file=sys.stderr)
        changed = [name for name, mark in marks.items() if mark and mark != self._marks[name]]
        if not changed:
            return
        new = {name: Source(sources[name].path) for name in changed}
        codes = {name: source.code for name, source in new.items()}  # a typo changes nothing
        edits = {name: new[name].edited_since(sources[name]) for name in changed}
        affected = self._with_importers(changed)
        early = used_on_import(new.get(name, sources[name]) for name in affected)
        again = [
            n for n, edit in edits.items() if edit is None or edit & early or not self._marks[n]
        ]
        edited = [(sources[n].path, name) for n, edit in edits.items() for name in edit or ()]
        is_traced = bool(again) or (bool(edited) and self._traced.has_any(edited))
        is_cleared = is_traced and self._traced.clear_caches()
        for name in changed:
            self._functions[name].swap_code(
                vars(sys.modules[name]), sources[name].code, codes[name]
            )
            self._sources[name], self._marks[name] = new[name], marks[name]
            linecache.checkcache(new[name].path)
        again = self._with_importers(again)
        self._marks.update(dict.fromkeys(again))  # until each has run to its end
        for name in again:
            self._run_again(name)
            self._marks[name] = marks[name]
        files = ", ".join(map(self._file, sorted({*changed, *again})))
        more = ". Jitted functions will be traced again" * is_cleared
        print(f"onepod: reloaded {files}{more}", file=sys.stderr)

    def _file(self, module: str) -> str:
        return self._sources[module].path[len(self._root) :]

    def _with_importers(self, names: list[str]) -> list[str]:
        found: list[str] = []
        for name, source in self._sources.items():
            if name in names or source.imports(found):
                found.append(name)
        return found

    def _run_again(self, name: str) -> None:
        variables = vars(sys.modules[name])
        self._functions[name].forget()
        before, old = dict(variables), patch.functions_of(variables)
        try:
            exec(self._sources[name].code, variables)
        except Exception:
            print(_FAILED.format(self._file(name)), file=sys.stderr)
            raise
        finally:
            known = set(map(id, old))
            new = [each for each in patch.functions_of(variables) if id(each) not in known]
            patch.copy_defaults(old, new)
            patch.move_instances(before, variables)
            self._rebind(name, before, variables)

    def _rebind(self, module: str, before: dict[str, Any], after: dict[str, Any]) -> None:
        """What a cell has taken with `from MODULE import`, and has not given another value."""
        for alias, (source, name) in self._imported.items():
            pairs = [(each, each) for each in before] if name == "*" else [(alias, name)]
            for ours, theirs in pairs if source == module else ():
                is_public = name != "*" or not ours.startswith("_")
                if is_public and self._namespace.get(ours, _ABSENT) is before.get(theirs):
                    self._namespace[ours] = after.get(theirs)


def _mark(path: str) -> object:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None
