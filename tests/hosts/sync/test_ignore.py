import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from onepod.hosts.sync.ignore import Ignore
from onepod.hosts.sync.scan import scan
from tests.support.programs import need


def write(root, *names):
    for name in names:
        name, data = (name, b"") if isinstance(name, str) else name
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.encode() if isinstance(data, str) else data)


def git(root, *arguments):
    return subprocess.run(
        [need("git"), *arguments], cwd=root, check=True, capture_output=True
    ).stdout


def synced(root, *exclude, cache=None):
    found = scan(str(root), exclude, cache)
    return {p for p, s in found.items() if not stat.S_ISDIR(s[0]) and not p.endswith(".gitignore")}


def listed_by_git(root):
    names = os.fsdecode(git(root, "ls-files", "-zco", "--exclude-standard")).split("\0")
    return {name for name in names if name and not name.endswith(".gitignore")}


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("user")
    monkeypatch.setenv("HOME", str(folder))
    return folder


FOLDERS = ["", "a/", "a/b/", "a/b/a/", "b/", "é/"]
NAMES = ["ab", "ba", "aab", "a.c", "B", "a ", "#a", "!a", "[a]", "*", "-", "a\\", "ü", "\ta"]
TREE = [folder + name for folder in FOLDERS for name in NAMES]
PIECES = [
    *("a", "b", "B", ".c", "é", "*", "*", "?", " ", "#", "!", "[", "]", "-", "\\", "\\ ", "\\*"),
    *("[ab]", "[!a]", "[^b-z]", "[b-a]", "[]a]", "[a-]", "[[:upper:]]", "[[:no:]]", "[\\]-b]"),
]
# Before 2.52, git read the stars of a**/b as if they stood alone, against its own manual.
PARTS = st.sampled_from(["**", "*", "a", "b"]) | st.lists(
    st.sampled_from(PIECES), min_size=1, max_size=3
).map("".join).filter(lambda part: "**" not in part)
PATTERNS = st.builds(
    lambda start, parts, end: start + "/".join(parts) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(PARTS, min_size=1, max_size=3),
    st.sampled_from(["", "", "/", " ", "\r"]),
)
PLACES = [".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude"]


@pytest.fixture(scope="module")
def repository():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "repo")
        write(root, *TREE)
        git(root, "init")
        git(root, "add", "a/b/ab", "b/B")
        yield root


@given(st.tuples(*[st.lists(PATTERNS, max_size=4).map("\n".join)] * len(PLACES)))
@settings(max_examples=100)
def test_random_rules_keep_what_git_keeps(repository, texts):
    write(repository, *zip(PLACES, texts, strict=True))
    expected = listed_by_git(repository)
    assert synced(repository, cache=str(repository.parent / "cache")) == expected
    ignore = Ignore(str(repository))
    assert {path for path in TREE if not ignore.is_ignored(path)} == expected


def test_nothing_comes_back_from_under_an_ignored_folder(tmp_path):
    write(tmp_path, (".gitignore", "a/\n!a/x\nb/*\n!b/x"), "a/x", "b/x", "b/y")
    assert synced(tmp_path) == {"b/x"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_ignore_file_saved_on_windows_works(tmp_path, encoding):
    write(tmp_path, (".gitignore", "é\r\n*.log\r\n".encode(encoding)), "é", "a.log", "x")
    assert synced(tmp_path) == {"x"}


def test_exclude_wins_over_git_both_ways(tmp_path):
    write(tmp_path, (".gitignore", "!a\n.env"), "a", "tracked", ".env", "data/x", "b/data/x")
    git(tmp_path, "init")
    git(tmp_path, "add", "tracked")
    assert synced(tmp_path, "a", "tracked", "!.env", "./data") == {".env", "b/data/x"}


def test_caches_and_environments_are_never_synced(tmp_path):
    write(tmp_path, "pyvenv.cfg", "e/pyvenv.cfg", "e/lib/x", "a/__pycache__/x", "a/.git")
    assert set(scan(str(tmp_path), ["!*"])) == {"pyvenv.cfg", "a"}


def test_a_project_inside_a_repository_follows_the_rules_above_it(tmp_path):
    write(tmp_path, (".gitignore", "*.log\n/a/p/x"), ("a/.gitignore", "!k.log"))
    write(tmp_path / "a/p", "x", "y", "k.log", "n.log", "t.log")
    assert synced(tmp_path / "a/p") == {"x", "y", "k.log", "n.log", "t.log"}
    git(tmp_path, "init")
    git(tmp_path, "add", "-f", "a/p/t.log")
    assert synced(tmp_path / "a/p") == listed_by_git(tmp_path / "a/p") == {"y", "k.log", "t.log"}


def test_a_project_that_its_repository_ignores_stands_alone(tmp_path):
    write(tmp_path, (".gitignore", "*"), ("p/.gitignore", "y"), "p/x", "p/y")
    git(tmp_path, "init")
    assert synced(tmp_path / "p") == {"x"}


def test_a_repository_inside_has_its_own_rules(tmp_path):
    root = tmp_path / "p"
    write(root, (".gitignore", "*.a"), ("s/.gitignore", "*.b"), "x.a", "s/x.a", "s/x.b", "s/t.b")
    git(root / "s", "init", "--separate-git-dir", str(tmp_path / "git"))
    git(root / "s", "add", "-f", "t.b")
    assert synced(root) == {"s/x.a", "s/t.b"}


def test_a_linked_work_tree_shares_its_repository_s_excludes(tmp_path):
    git(tmp_path, "init", "main")
    user = ["-c", "user.name=n", "-c", "user.email=n@example.org"]
    git(tmp_path / "main", *user, "commit", "--allow-empty", "-m", "m")
    git(tmp_path / "main", "worktree", "add", "../w")
    write(tmp_path, ("main/.git/info/exclude", "x"), "w/x", "w/y")
    assert synced(tmp_path / "w") == {"y"}


def test_git_s_config_gives_the_global_file_and_the_letter_case(tmp_path, home):
    write(tmp_path, "a", "B", "c")
    write(home, (".config/git/ignore", "a"), ("mine", "b"))
    git(tmp_path, "init")
    git(tmp_path, "config", "core.ignoreCase", "true")
    assert synced(tmp_path) == {"B", "c"}
    write(home, (".gitconfig", "[include]\npath = more"), ("more", "[core]\nexcludesFile = ~/mine"))
    assert synced(tmp_path) == listed_by_git(tmp_path) == {"a", "c"}


def test_git_need_not_be_installed(tmp_path, monkeypatch):
    git(tmp_path, "init")
    write(tmp_path, (".git/info/exclude", "a"), (".gitignore", "b"), "a", "b", "c")
    monkeypatch.setenv("PATH", "/nonexistent")
    assert not shutil.which("git")
    assert synced(tmp_path) == {"c"}


def test_a_pattern_with_many_stars_finishes(tmp_path):
    write(tmp_path, (".gitignore", "*a" * 30 + "[b]"), "a" * 200)
    assert synced(tmp_path) == {"a" * 200}


def test_a_watcher_can_ask_about_any_path(tmp_path):
    write(tmp_path, (".gitignore", "out/"), "out/x", "env/pyvenv.cfg")
    ignore = Ignore(str(tmp_path), ["*.tmp"])
    ignored = ["out", "out/gone", "env/x", ".git/index", "../x", str(tmp_path / "new/a.tmp")]
    assert all(map(ignore.is_ignored, ignored))
    assert not any(map(ignore.is_ignored, [".", "gone/x", str(tmp_path / "x")]))
    write(tmp_path, (".gitignore", ""))
    assert ignore.changes_rules(str(tmp_path / ".gitignore"))
    ignore.reload()
    assert not ignore.is_ignored("out/x")
