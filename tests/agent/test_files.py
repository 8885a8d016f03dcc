import os

import pytest

from onepod.agent.files.manifest import Entry, Manifest
from onepod.protocol.items import Packer
from onepod.protocol.request import Failure
from onepod.protocol.tree import Copy

ENTRY = Entry("d:755", [1])


def test_a_journal_torn_anywhere_in_its_last_line_loses_only_that_line(tmp_path):
    path = tmp_path / "manifest"
    Manifest(str(path)).update({"first": ENTRY})
    start = path.stat().st_size
    Manifest(str(path)).update({"torn": ENTRY})
    whole = path.read_bytes()
    for size in range(start, len(whole)):
        path.write_bytes(whole[:size])
        Manifest(str(path)).update({"later": ENTRY})
        assert Manifest(str(path)).entries == {"first": ENTRY, "later": ENTRY}


def test_the_journal_stays_short_and_the_fingerprint_forgets_history(tmp_path):
    manifest = Manifest(str(tmp_path / "manifest"))
    for number in range(3000):
        manifest.update({"path": Entry(f"l:{number}", [1])})
    assert len((tmp_path / "manifest").read_bytes().splitlines()) < 1100
    assert Manifest(str(tmp_path / "manifest")).fingerprint == manifest.fingerprint
    manifest.update({"path": None})
    assert manifest.fingerprint == 0


@pytest.mark.parametrize("path", ["../file", "a/../../file", "{}/file", "link/file", ""])
def test_a_sender_cannot_write_outside_the_destination(tmp_path, path):
    copy = Copy(str(tmp_path / "dest"))
    items = [["l", "link", ".."], ["f", path.format(tmp_path), 0o644, [1], "digest"]]
    with pytest.raises(Failure), copy.stage:
        copy.take({"items": items, "packed": False, "end": True}, b"x")
    assert os.listdir(tmp_path) == ["dest"]
    assert set(os.listdir(tmp_path / "dest")) <= {"link"}


def test_a_file_that_vanishes_during_a_copy_is_left_out(tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(bytes(1 << 20))
    sent = set()

    def send(head, _):
        (tmp_path / "b").unlink(missing_ok=True)
        sent.update(item[1] for item in head["items"])

    packer = Packer(send)
    packer.add_tree(str(tmp_path), "")
    packer.flush(end=True)
    assert sent == {"a", "c"}
