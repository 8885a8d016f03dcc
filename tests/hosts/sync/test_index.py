"""The index skips folders by their sums, and may get those from a second process."""

import random
import time

import pytest

from onepod.hosts.sync import index as indexing
from onepod.hosts.sync.index import Index
from onepod.hosts.sync.scan import list_folders
from tests.hosts.sync.test_send import edit_at_random, write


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


def test_an_index_that_cannot_be_saved_costs_only_time(root, tmp_path):
    write(root, {"a": b"1"})
    (tmp_path / "state.index").mkdir()
    for _ in range(2):
        assert list(update(root, tmp_path / "state").versions) == ["a"]
