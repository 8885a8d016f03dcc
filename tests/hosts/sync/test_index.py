"""The index skips folders by their sums, and may get those from a second process."""

import os
import random
import subprocess
import sys
import time

import pytest

from onepod.base import CODE
from onepod.hosts.sync import index as indexing
from onepod.hosts.sync.index import Index
from onepod.hosts.sync.scan import list_folders
from onepod.hosts.sync.stamps import state_path
from onepod.model.realm import Realm
from tests.hosts.sync.test_send import edit_at_random, write

WITH_A_LOOK_AHEAD = """
import sys
from onepod.hosts.sync import ahead
ahead.begin()
print(sorted({"typing", "re"} & set(sys.modules)))
from onepod.hosts.sync import index, scan
root, state = sys.argv[1:]
index.look_at = lambda folder: print(folder[1]) or scan.look_at(folder)
print(index.Index(state).update(scan.list_folders(root, [], None)))
"""


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def update(root, state):
    index = Index(str(state))
    before = dict(index.versions)
    changed, gone = index.update(list_folders(str(root), [], None))
    index.save()
    assert set(changed) == {path for path, _ in index.versions.items() - before.items()}
    assert set(gone) == before.keys() - index.versions.keys()
    return index


@pytest.mark.parametrize("seed", range(4))
def test_a_kept_index_equals_a_new_one_after_any_edits(root, tmp_path, seed):
    dice = random.Random(seed)
    for number in range(40):
        for _ in range(dice.randint(0, 4)):
            edit_at_random(root, dice)
        time.sleep(dice.choice([0, 0.025]))  # files are trusted once they have settled
        kept, new = update(root, tmp_path / "kept"), update(root, tmp_path / f"new{number}")
        assert (kept.versions, kept.fingerprint) == (new.versions, new.fingerprint)


def test_only_files_that_changed_or_are_in_doubt_are_read(root, tmp_path, monkeypatch):
    write(root, dict.fromkeys(["a/edited", "a/same", "b/corrected", "c/same"], b"1"))
    time.sleep(0.05)
    index = update(root, tmp_path / "state")
    index.correct("b/corrected", None)
    index.save()
    (root / "a/edited").write_bytes(b"2")
    read, digest = [], indexing.items.file_digest
    monkeypatch.setattr(indexing.items, "file_digest", lambda p: read.append(p) or digest(p))
    update(root, tmp_path / "state")
    assert sorted(read) == [str(root / "a/edited"), str(root / "b/corrected")]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_look_ahead_spares_all_folders_but_those_with_a_change(root, tmp_path, damaged):
    realm = Realm(str(tmp_path / "home"), emulated=False)
    os.makedirs(realm.pod_folder("pod"))
    state = state_path(realm.pod_folder("pod"), str(root))
    write(root, dict.fromkeys(["a/edited", "b/same", "c/same"], b"1"))
    time.sleep(0.05)
    update(root, state)
    was = (root / "a/edited").stat()
    write(root, {"a/edited": b"2", "c/new": b""})
    os.utime(root / "a/edited", ns=(was.st_atime_ns, was.st_mtime_ns))
    if damaged:
        os.truncate(state + ".names", 9)
    argv = [sys.executable, "-S", "-c", WITH_A_LOOK_AHEAD, root, state]
    env = {"ONEPOD_HOME": realm.home, "PYTHONPATH": CODE}
    done = subprocess.run(argv, cwd=root / "b", env=env, capture_output=True, text=True, check=True)
    looked_at = ["", "a/", "b/", "c/"] if damaged else ["a/", "c/"]
    assert done.stdout.splitlines() == ["[]", *looked_at, "(['a/edited', 'c/new'], [])"]
    assert not done.stderr


def test_an_index_that_cannot_be_saved_costs_only_time(root, tmp_path):
    write(root, {"a": b"1"})
    (tmp_path / "state.index").mkdir()
    for _ in range(2):
        assert list(update(root, tmp_path / "state").versions) == ["a"]
