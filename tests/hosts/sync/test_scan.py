import os
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from onepod.hosts.sync import scan as scanning
from onepod.hosts.sync.scan import scan
from onepod.hosts.sync.stamps import is_settled
from onepod.model.errors import UsageError
from tests.hosts.sync.test_ignore import git, write


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "p", (".gitignore", "*.log"), "a/b/x", "a/b/x.log", "c/y", "z")
    return tmp_path / "p"


@pytest.fixture
def cached(root, tmp_path):
    """Scans with a cache, late enough after the last change for the cache to be trusted."""

    def cached(*exclude):
        time.sleep(0.06)
        return scan(str(root), exclude, str(tmp_path / "state/cache"))

    return cached


def test_files_links_and_folders_are_listed_parents_first(root):
    odd = os.fsdecode(b"a/\xff\n name")
    write(root, (odd, "abc"))
    (root / "empty").mkdir()
    (root / "link").symlink_to("a")
    (root / "broken").symlink_to("nowhere")
    os.mkfifo(root / "fifo")
    found = scan(str(root), [])
    plain = {".gitignore", "a", "a/b", "a/b/x", "c", "c/y", "z"}
    assert set(found) == plain | {odd, "empty", "link", "broken"}
    s = os.lstat(root / odd)
    assert found[odd] == (s.st_mode, 3, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)
    assert found["empty"] == (os.lstat(root / "empty").st_mode, 0, 0, 0, 0)
    assert stat.S_ISLNK(found["link"][0])
    order = list(found)
    assert all(order.index(os.path.dirname(p)) < order.index(p) for p in order if "/" in p)


def test_a_warm_scan_lists_no_folder_and_starts_no_process(root, cached, monkeypatch):
    git(root, "init")
    git(root, "add", "-f", "a/b/x.log")
    first = cached()
    monkeypatch.setattr(os, "scandir", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert cached() == first
    assert "a/b/x.log" in first


def test_the_cache_misses_no_change(root, cached):
    changes = [
        lambda: write(root, ("a/b/x", "edited")),
        lambda: write(root, "a/b/new"),
        lambda: write(root, (".gitignore", "new")),
        lambda: write(root, ("a/.gitignore", "x*")),
        lambda: git(root, "init"),
        lambda: git(root, "add", "-f", "a/b/new"),
        lambda: write(root, (".git/info/exclude", "y")),
        lambda: (root / "a/.gitignore").unlink(),
        lambda: write(root, "a/pyvenv.cfg"),
        lambda: (root / "a/pyvenv.cfg").unlink(),
        lambda: git(root / "c", "init"),
        lambda: ((root / "z").unlink(), write(root, "z/inside")),
        lambda: (shutil.rmtree(root / "c"), (root / "a").rename(root / "c")),
    ]
    cached()
    for change in changes:
        change()
        assert cached() == scan(str(root), [])
    assert "c" not in cached("c")


def test_a_folder_changed_within_one_tick_is_listed_again(root, tmp_path, monkeypatch):
    now = time.time_ns()
    monkeypatch.setattr(scanning, "stamp_of", lambda status: (now, now, 0, status.st_ino))
    monkeypatch.setattr(time, "time_ns", lambda: now + 1000)
    scan(str(root), [], str(tmp_path / "cache"))
    write(root, "new")
    assert "new" in scan(str(root), [], str(tmp_path / "cache"))


def test_times_in_whole_seconds_take_longer_to_be_trusted():
    second = 1_000_000_000
    assert is_settled((second + 1, second + 1), 2 * second)
    assert not is_settled((second, second), 2 * second)


def test_a_damaged_or_unwritable_cache_changes_nothing(root, cached, tmp_path):
    expected = cached()
    good = (tmp_path / "state/cache").read_bytes()
    for data in (b"", b"\0\0\0\0", good[:-9], good.replace(b".gitignore/z", b".gitignore/q")):
        (tmp_path / "state/cache").write_bytes(data)
        assert cached() == expected
    assert scan(str(root), [], str(root / "z/cache")) == expected


def test_scans_at_the_same_time_agree(root, cached, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: cached(), range(8)))
    assert results == [scan(str(root), [])] * 8
    assert os.listdir(tmp_path / "state") == ["cache"]


def test_what_vanishes_during_a_scan_is_skipped(root, monkeypatch):
    def list_then_delete(*arguments, real=scanning._list_tree):
        listed = real(*arguments)
        (root / "z").unlink()
        shutil.rmtree(root / "c")
        return listed

    monkeypatch.setattr(scanning, "_list_tree", list_then_delete)
    assert not {"z", "c/y"} & set(scan(str(root), []))


def test_an_unreadable_folder_is_named_with_a_way_out(root, monkeypatch):
    def refuse(path, real=os.scandir):  # permissions would not stop root
        if path.endswith("/c/"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", refuse)
    with pytest.raises(UsageError, match=r'(?s)Permission denied.*"/c/" to \[sync\] exclude'):
        scan(str(root), [])
    assert "z" in scan(str(root), ["/c/"])


def test_too_many_files_are_refused_with_the_folder_to_leave_out(root, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_FILES", 20)
    write(root, *(f"data/{n}" for n in range(30)))
    with pytest.raises(UsageError, match=r'exclude = \["/data/"\]'):
        scan(str(root), [])
    assert scan(str(root), ["/data/"])


def test_a_missing_project_is_an_error_and_not_an_empty_one(tmp_path):
    with pytest.raises(UsageError, match="not a folder"):
        scan(str(tmp_path / "gone"), [])
