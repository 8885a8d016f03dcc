"""Turns [setup] into shell scripts, each with a key that changes when it has to run again."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onepod.agent import wire
from onepod.agent.files.items import digest_of, file_digest, new_hash
from onepod.spec.errors import UsageError
from onepod.spec.project import Project, Setup
from onepod.spec.text import read_text

_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")

_APT = """\
missing=()
for package in "$@"; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
    missing+=("$package")
done
[ ${#missing[@]} = 0 ] && exit
apt() { sudo -n DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600 "$@"; }
# Just after boot, unattended upgrades hold a lock that `update` does not wait for.
for _ in $(seq 120); do
  said=$(apt update 2>&1) && break
  case $said in *'Could not get lock'*) sleep 5 ;; *) echo "$said" >&2; break ;; esac
done
apt install -y -- "${missing[@]}"
"""

_ENVIRONMENT = """\
if ! command -v uv >/dev/null; then
  mkdir -p ~/.onepod/bin
  PATH=${PATH#"$VIRTUAL_ENV/bin:"} python3 -m pip install -q --upgrade --target ~/.onepod/uv uv
  ln -sf ~/.onepod/uv/bin/uv ~/.onepod/bin/uv
fi
venv=~/.onepod/envs/$1
shift
PATH=${PATH#"$venv/bin:"}
unset VIRTUAL_ENV
rm -rf "$venv"
uv venv -q --no-project "$@" "$venv"
# So that `pip` in a command means this environment. Without an index, do without.
uv pip install -q --python "$venv" pip 2>/dev/null || true
"""


class Action(NamedTuple):
    name: str
    command: tuple[str, ...]
    key: str
    workers: str = "all"
    makes: str = ""  # a path on the host; if it is gone, this and all later actions run again


def plan(project: Project, work: str) -> list[Action]:
    setup = project.setup
    actions = []
    if setup.apt:
        actions.append(_action("apt", _APT, setup.apt))
    packages = _packages(setup)
    # With nothing of Python in the config, the image's own packages stay visible.
    flags = ["--python", setup.python or "python3"]
    flags += [] if packages or setup.python else ["--system-site-packages"]
    python = _action("python", _ENVIRONMENT, [work, *flags])
    actions.append(python._replace(makes=f"~/.onepod/envs/{work}/bin/python"))
    if packages:
        inputs = [python.key, *_digests(project.root, _package_files(project))]
        actions.append(_action("packages", 'uv pip install "$@"', packages, inputs))
    for step in setup.steps:
        inputs = [
            python.key,
            *_digests(project.root, _expand(project.root, step.inputs, step.name)),
        ]
        action = _action(f"step {step.name}", step.run, (), inputs)
        actions.append(action._replace(workers=step.workers))
    return actions


def _action(name: str, script: str, arguments: Iterable[str], inputs: Iterable[str] = ()) -> Action:
    """Users' words are arguments of the script, never part of it."""
    command = ("bash", "--norc", "-e", "-c", script, name, *arguments)
    key = digest_of(new_hash(wire.encode({"command": command, "inputs": list(inputs)})))
    return Action(name, command, key)


def _packages(setup: Setup) -> list[str]:
    words = [word for path in setup.requirements for word in ("-r", path)]
    words += [word for path in setup.editable for word in ("-e", path)]
    for entry in setup.pip:  # "--pre" and "-f URL" are options, as in a requirements file
        words += shlex.split(entry) if entry.startswith("-") else [entry]
    return words


def _package_files(project: Project) -> Iterator[str]:
    for path in project.setup.editable:
        folder = path.partition("[")[0]
        for name in _PACKAGING_FILES:
            if os.path.isfile(os.path.join(project.root, folder, name)):
                yield os.path.join(folder, name)
    waiting, seen = list(project.setup.requirements), set()
    while waiting:
        path = os.path.normpath(waiting.pop())
        if path in seen:
            continue
        if not os.path.isfile(os.path.join(project.root, path)):
            raise UsageError(
                f"the requirements file {path} does not exist",
                "Its path starts from the folder of onepod.toml.",
            )
        seen.add(path)
        yield path
        for line in read_text(os.path.join(project.root, path)).splitlines():
            words = line.replace("=", " ", 1).split()
            if len(words) > 1 and words[0] in _INCLUDES and "://" not in words[1]:
                waiting.append(os.path.join(os.path.dirname(path), words[1]))


def _expand(root: str, patterns: Iterable[str], step: str) -> Iterator[str]:
    for pattern in patterns:
        literal = os.path.exists(os.path.join(root, pattern))
        matches = [pattern] if literal else glob.glob(pattern, root_dir=root, recursive=True)
        if not matches:
            raise UsageError(
                f"the input {pattern} of step {step} does not exist",
                "Its path starts from the folder of onepod.toml.",
            )
        for match in matches:
            inside = glob.glob(
                os.path.join(glob.escape(match), "**"), root_dir=root, recursive=True
            )
            yield from (path for path in (match, *inside) if "__pycache__" not in path)


def _digests(root: str, paths: Iterable[str]) -> list[str]:
    files = sorted(path for path in set(paths) if os.path.isfile(os.path.join(root, path)))
    return [f"{path} {file_digest(os.path.join(root, path))}" for path in files]
