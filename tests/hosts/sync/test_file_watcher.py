"""What the file watcher vouches for is never looked at, so it must miss nothing."""

import mmap
import os
import random
import time
from pathlib import Path

import pytest

from onepod.hosts.sync import file_watcher as looking, index as indexing, watched
from onepod.hosts.sync.index import Index
from onepod.hosts.sync.scan import list_folders, look_at
from tests.hosts.sync.test_send import edit_at_random, write


class Project:
    """Syncs as a worker of the fork server does, and compares with a sync that knows nothing."""

    def __init__(self, folder):
        self.root, self.state = folder / "project", str(folder / "state")
        self.root.mkdir()
        self.file_watcher, self.looked_at = looking.FileWatcher(), []

    def sync(self, meanwhile=lambda: None):
        self.file_watcher.catch_up()
        watched.scans = {root: tree.knowledge for root, tree in self.file_watcher._trees.items()}
        self.looked_at.clear()
        kept = Index(self.state)
        kept.update(list_folders(str(self.root), [], self.state + ".scan"))
        kept.save()
        looked_at, new = sorted(self.looked_at), Index(self.state + "-none")
        with pytest.MonkeyPatch.context() as patch:  # reading a file would put it in doubt
            patch.setattr(indexing.items, "file_digest", lambda _: "")
            patch.setattr(indexing.delta, "sign", lambda *_: ("",))
            new.update(list_folders(str(self.root), [], None))
        assert sums_in(kept) == sums_in(new)
        assert kept.versions.keys() == new.versions.keys()
        self.file_watcher.follow(self.state + ".scan", *watched.wanted.pop(self.state + ".scan"))
        while self.file_watcher.has_work():
            meanwhile()
            self.file_watcher.work()
        return looked_at

    def settle(self):
        time.sleep(0.06)
        self.sync()
        return self.sync()


def sums_in(index):
    return {folder: total for folder, (total, _) in index._folders.items()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setattr(indexing, "look_at", lambda f: project.looked_at.append(f[1]) or look_at(f))
    monkeypatch.setattr(indexing, "_MOST_RECENT", 12)
    monkeypatch.setattr(watched, "scans", {})
    monkeypatch.setattr(watched, "indexes", {})
    if b"overlay" in Path("/proc/self/mounts").read_bytes():  # as in a container
        monkeypatch.setattr(looking, "_LOCAL_DISKS", (*looking._LOCAL_DISKS, b"overlay"))
    write(project.root, dict.fromkeys(["a/x/file", "a/file", "b/file"], b"1"))
    return project


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_missed_after_any_edits_even_while_watches_are_set(project, seed):
    dice = random.Random(seed)

    def edit():
        edit_at_random(project.root, dice)

    for _ in range(25):
        for _ in range(dice.randint(0, 3)):
            edit()
        if dice.random() < 0.5:
            project.settle()
            edit()
        project.sync(lambda: dice.random() < 0.1 and edit())


def test_only_a_folder_that_was_touched_is_looked_at(project):
    assert project.settle() == []
    (project.root / "a/x/file").write_bytes(b"2")
    assert project.sync() == ["a/x/"]
    assert project.settle() == []


def test_a_write_through_a_link_that_was_made_elsewhere_is_seen(project, tmp_path):
    project.settle()
    os.link(project.root / "b/file", tmp_path / "link")
    for text in (b"2", b"3"):
        (tmp_path / "link").write_bytes(text)
        assert project.sync() == project.settle() == ["b/"]


def test_a_file_that_is_mapped_is_looked_at_until_it_is_let_go(project):
    with open(project.root / "b/file", "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        assert project.settle() == ["b/"]
        mapped[0] = ord("2")
        assert project.sync() == ["b/"]
    assert project.settle() == []


def test_new_rules_reach_folders_that_were_not_touched(project):
    write(project.root, {"a/.gitignore": b"", ".gitignore": b""})
    for name in ("a/.gitignore", ".gitignore"):
        for rule in (b"file", b""):
            project.settle()
            (project.root / name).write_bytes(rule)
            project.sync()
            assert ("a/x/file" in Index(project.state).versions) == (not rule)


def test_after_too_many_events_everything_is_looked_at(project):
    project.settle()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(project.root / ("a", "b")[number % 2])
    (project.root / "a/x/file").write_bytes(b"2")
    assert project.sync() == ["", "a/", "a/x/", "b/"]


@pytest.mark.parametrize(
    ("mounts", "trusted"),
    [
        (b"a / nfs4 rw\nb /my\\040disk ext4 rw", True),
        (b"a / ext4 rw\nb /my\\040disk fuse.sshfs rw", False),
        (b"a / ext4 rw\nb /my\\040disk/project/data nfs4 rw", False),
        (b"a / ext4 rw\nb /my\\040disk/project2 nfs4 rw", True),
    ],
)
def test_only_a_project_on_one_local_disk_is_watched(mounts, trusted):
    assert looking._is_on_one_local_disk("/my disk/project", mounts) == trusted
