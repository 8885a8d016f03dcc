"""Which commit a project is at, and whether its tracked files differ from it.

Git answers in a process of its own, which `begin` starts well before the answer is needed.
It starts ahead of the command's other modules, so this one loads nothing.
"""

from __future__ import annotations

import os

Revision = tuple[str, bool]  # the commit, or "" if there is none, and whether files differ
_Child = tuple[int, int]  # a process, and the pipe from it

# Git sets these for its hooks. They would point it away from the folder that is asked about.
REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG")
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "-uno", ".")
_begun: dict[str, list[_Child]] = {}


def begin(root: str = "") -> None:
    """Without `root`, for the folder that is most likely the project's."""
    try:
        root = root or _nearest(os.getcwd(), "onepod.toml") or os.getcwd()
        if root not in _begun:
            _begun[root] = _ask(root)
    except OSError:  # the current folder is gone, which the command will say
        return


def revision_of(root: str) -> Revision:
    """As of the last `begin`, or else of now."""
    children = _begun.pop(root) if root in _begun else _ask(root)
    answers = [_answer(child) for child in children]
    if not answers or not all(answers):
        return "", False
    lines = answers[0].decode(errors="replace").splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    if not commit.isalnum():  # "(initial)"
        return "", False
    return commit, any(not line.startswith("#") for line in lines)


def variables_of(commit: str, dirty: bool) -> dict[str, str]:
    if not commit:
        return {}
    dirt = str(int(dirty))
    return {"ONEPOD_GIT_COMMIT": commit, "ONEPOD_GIT_DIRTY": dirt, "WANDB_GIT_COMMIT": commit}


def _ask(root: str) -> list[_Child]:
    if not (top := _nearest(root, ".git")):
        return []
    # A repository that tracks nothing of the project, such as one of dotfiles, says nothing of it.
    questions = [_STATUS] if top == root else [_STATUS, ("ls-files",)]
    try:
        return [_spawn(root, question) for question in questions]
    except OSError:  # there is no git
        return []


def _nearest(folder: str, name: str) -> str:
    while not os.path.lexists(os.path.join(folder, name)):
        if folder == os.path.dirname(folder):
            return ""
        folder = os.path.dirname(folder)
    return folder


def _spawn(root: str, words: tuple[str, ...]) -> _Child:
    # Were git to refresh its index, the next sync would have to ask for the tracked files again.
    argv = ["git", "-C", root, "--no-optional-locks", "-c", "core.fsmonitor=", *words]
    env = {name: value for name, value in os.environ.items() if name not in REDIRECTS}
    reader, writer = os.pipe()
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 2)]
    try:
        actions = [(os.POSIX_SPAWN_DUP2, writer, 1), *quiet]
        return os.posix_spawnp("git", argv, env, file_actions=actions), reader
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)


def _answer(child: _Child) -> bytes:
    """Nothing where git refuses, as in another user's repository."""
    with open(child[1], "rb", buffering=0) as pipe:
        said = pipe.read()
    try:
        return b"" if os.waitpid(child[0], 0)[1] else said
    except ChildProcessError:  # the calling program ignores SIGCHLD
        return said
