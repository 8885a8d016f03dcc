"""One version of a module's source, and what an edit has changed in it."""

from __future__ import annotations

import ast
from functools import cached_property
from types import CodeType
from typing import Iterable, Iterator, Union

_Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CACHES = {"cache", "lru_cache"}


class Source:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.path, self.text = path, file.read()

    @cached_property
    def code(self) -> CodeType:
        return compile(self.text, self.path, "exec", dont_inherit=True)

    @cached_property
    def _parts(self) -> tuple[ast.Module, list[tuple[str, ast.Module]]]:
        """What runs on import; and the body of each function and method, which is cut out of it."""
        tree, bodies = ast.parse(self.text, self.path), []
        tree.body = [statement for statement in tree.body if not _is_for_scripts(statement)]
        for function in list(_outermost_functions(tree)):
            bodies.append((function.name, ast.Module(function.body, [])))
            function.body = []
        return tree, bodies

    @cached_property
    def _dumps(self) -> list[str]:
        """Of the same parts, without their places in the file."""
        tree, bodies = self._parts
        return [ast.dump(tree), *(ast.dump(body) for _, body in bodies)]

    def edited_since(self, old: Source) -> set[str] | None:
        """The functions with a new body, and those inside them. None if more has changed."""
        if self._dumps[0] != old._dumps[0]:
            return None
        bodies = zip(old._parts[1], old._dumps[1:], self._dumps[1:])
        edited = (function for function, before, now in bodies if before != now)
        return {each for name, body in edited for each in (name, *defined_in(body))}

    def imports(self, modules: Iterable[str]) -> bool:
        """Whether it may, as it is imported itself."""
        names = {module.rpartition(".")[2] for module in modules}
        if not any(name.encode() in self.text for name in names):
            return False
        for node in ast.walk(self._parts[0]):
            name = node.name if isinstance(node, ast.alias) else getattr(node, "module", None)
            if name and not names.isdisjoint(name.split(".")):
                return True
        return False


def used_on_import(sources: Iterable[Source]) -> set[str]:
    """The names of all functions that importing these may call. A class stands for its methods."""
    found = {"__init_subclass__", "__set_name__"}
    leads_to: dict[str, set[str]] = {}
    for tree, bodies in (source._parts for source in sources):
        found |= _names(tree, ("annotation", "returns", "bases"))
        for name, body in bodies:
            leads_to.setdefault(name, set()).update(_names(body))
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                leads_to.setdefault(node.name, set()).update(defined_in(node), _names(node))
            elif isinstance(node, ast.alias) and node.asname:
                leads_to.setdefault(node.asname, set()).add(node.name)
            elif isinstance(node, _FUNCTIONS) and _CACHES & _names(node):
                found.add(node.name)  # it holds old results, as a variable made on import does
    while more := {name for each in found & leads_to.keys() for name in leads_to.pop(each)}:
        found |= more
    return found


def defined_in(tree: ast.AST) -> set[str]:
    """As code objects are named."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, (*_FUNCTIONS, ast.Lambda)))
    return {getattr(node, "name", "<lambda>") for node in nodes}


def _names(tree: ast.AST, but: tuple[str, ...] = ()) -> set[str]:
    """`but` has the fields that run nothing, unless they hold a call."""
    found = {getattr(tree, "id", None) or getattr(tree, "attr", "")}
    for field, value in ast.iter_fields(tree):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and (field not in but or _has_call(child)):
                found |= _names(child, but)
    return found


def _has_call(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(tree))


def _outermost_functions(node: ast.AST) -> Iterator[_Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _FUNCTIONS):
            yield child
        else:
            yield from _outermost_functions(child)


def _is_for_scripts(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.dump(statement.test) == ast.dump(
        ast.parse("__name__ == '__main__'", "", "eval").body
    )
