"""Looks at a folder and works out the set-up and the sync exclusions that it calls for."""

from __future__ import annotations

import os
import re
import stat
from collections import Counter
from typing import NamedTuple

from onepod.config.setupkeys import parse_python
from onepod.config.text import read_text
from onepod.config.toml.node import Node
from onepod.config.toml.parser import parse
from onepod.hosts.sync.scan import TooManyFilesError, scan
from onepod.hosts.sync.statuses import Stat
from onepod.model.errors import UsageError
from onepod.model.project import Setup

LARGE_BYTES = 100_000_000
LARGE_FILES = 10_000
_MAX_SOURCES = 500


class Framework(NamedTuple):
    signs: frozenset[str]  # packages or modules that show it is in use
    packages: tuple[str, ...]  # what makes it run on a TPU; the last one has the tpu extra


_FRAMEWORKS = (
    Framework(frozenset(("jax", "jaxlib", "flax", "optax", "equinox")), ("jax[tpu]",)),
    Framework(frozenset(("torch", "torch_xla")), ("torch", "torch_xla[tpu]")),
)
_NOT_FOR_A_POD = frozenset(("dev", "test", "tests", "doc", "docs", "lint", "gpu", "cuda", "cpu"))


class Survey(NamedTuple):
    setup: Setup
    other_requirements: tuple[str, ...]  # found, but not chosen
    large_folders: tuple[str, ...]


def survey(folder: str) -> Survey:
    """A file that cannot be read tells nothing, and is no error."""
    names = sorted(n for n in os.listdir(folder) if os.path.isfile(os.path.join(folder, n)))
    found = [name for name in names if re.fullmatch(r"(?i)requirements[ -~]*\.txt", name)]
    chosen = _choose_requirements(found)
    pyproject = _pyproject(folder)
    is_package = "setup.py" in names or any(
        _at(pyproject, *path) for path in (["project"], ["build-system"], ["tool", "poetry"])
    )
    declared = [line for name in chosen for line in _text(folder, name).splitlines()]
    if (listed := _at(pyproject, "project", "dependencies")) and isinstance(listed.value, list):
        declared += [node.text for node in listed.value]
    poetry = _at(pyproject, "tool", "poetry", "dependencies")
    if poetry and isinstance(poetry.value, dict):
        declared += list(poetry.value)
    files, crowded = _files(folder)
    setup = Setup(
        python=_python(folder),
        pip=_tpu_packages(declared, _imports(folder, files)),
        requirements=tuple(chosen),
        editable=(".",) if is_package else (),
    )
    others = tuple(name for name in found if name not in chosen)
    return Survey(setup, others, tuple(sorted(crowded + _large_folders(files))))


def folder_pattern(path: str) -> str:
    """The exclude pattern for exactly this folder."""
    escaped = re.sub(r"([*?\[\\])", r"\\\1", path)
    return "/" + re.sub("[\n\r\udc80-\udcff]", "?", escaped) + "/"


def _choose_requirements(names: list[str]) -> list[str]:
    words = {name: set(re.findall("[a-z]+", name.lower())) for name in names}
    plain = [name for name in names if words[name] <= {"requirements", "tpu", "txt"}]
    rest = [name for name in names if not words[name] & _NOT_FOR_A_POD]
    return plain or (rest if len(rest) == 1 else [])


def _tpu_packages(declared: list[str], imported: set[str]) -> tuple[str, ...]:
    """Declared dependencies outweigh imports, and JAX outweighs a torch that only loads data."""
    matches = (re.match(r"\s*([\w.-]+)\s*(\[[^\]]*\])?", line.lower()) for line in declared)
    extras = [(match[1].replace("-", "_"), match[2] or "") for match in matches if match]
    for names in ({name for name, _ in extras}, imported):
        for signs, packages in reversed(_FRAMEWORKS) if "torch_xla" in names else _FRAMEWORKS:
            if signs & names:
                ready = any(name in signs and "tpu" in extra for name, extra in extras)
                return () if ready else packages
    return ()


def _imports(folder: str, files: dict[str, Stat]) -> set[str]:
    sources = [p for p, s in files.items() if p.endswith(".py") and stat.S_ISREG(s[0])]
    sources.sort(key=lambda path: path.count("/"))
    pattern = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
    return {
        name
        for path in sources[:_MAX_SOURCES]
        for module, modules in pattern.findall(_text(folder, path))
        for name in re.findall(r"(?:^|,)\s*(\w+)", module or modules)
    }


def _files(folder: str) -> tuple[dict[str, Stat], list[str]]:
    """What would be synced, less the top-level folders that have too many files to look at."""
    crowded: list[str] = []
    while len(crowded) < 5:
        try:
            return scan(folder, [folder_pattern(name) for name in crowded]), crowded
        except TooManyFilesError as error:
            if not error.largest:
                break
            crowded.append(error.largest)
        except UsageError:
            break
    return {}, crowded


def _large_folders(files: dict[str, Stat]) -> list[str]:
    """The outermost large folders that hold no Python code."""
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    with_code = {""}
    for path, status in files.items():
        folder = path
        while folder := folder.rpartition("/")[0]:
            sizes[folder] += status[1]
            counts[folder] += 1
            if path.endswith(".py"):
                with_code.add(folder)
    return [
        folder
        for folder in sizes
        if folder not in with_code
        and folder.rpartition("/")[0] in with_code
        and (sizes[folder] >= LARGE_BYTES or counts[folder] >= LARGE_FILES)
    ]


def _python(folder: str) -> str:
    lines = [line.strip() for line in _text(folder, ".python-version").splitlines()]
    first = next((line for line in lines if line and not line.startswith("#")), "")
    try:
        return parse_python(first)
    except UsageError:  # pyenv also keeps the names of environments here
        return ""


def _pyproject(folder: str) -> Node | None:
    try:
        return parse(_text(folder, "pyproject.toml"), "pyproject.toml")
    except UsageError:
        return None


def _at(node: Node | None, *path: str) -> Node | None:
    for key in path:
        node = node.value.get(key) if node and isinstance(node.value, dict) else None
    return node


def _text(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    try:
        return read_text(path) if os.path.isfile(path) else ""
    except UsageError:
        return ""
