import os
import random

import pytest

from onepod.model.errors import NotFoundError, OnepodError

pytest_plugins = ["tests.support.sessions"]


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


@pytest.fixture
def source(tmp_path):
    (tmp_path / "data/sub").mkdir(parents=True)
    (tmp_path / "data/sub/file").write_text("text")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("suffix", "dest", "lands"),
    [
        ("", "there", "there/data/sub/file"),
        ("/", "there", "there/data/sub/file"),
        ("", "new", "new/sub/file"),
        ("", "new/", "new/data/sub/file"),
        ("/.", "there", "there/sub/file"),
        ("/sub/file", "there", "there/file"),
        ("/sub/file", "new", "new"),
    ],
)
def test_push_and_pull_follow_the_rules_of_cp(ssh_rig, source, suffix, dest, lands):
    for root in (ssh_rig.root, ssh_rig.works[1]):
        (root / "there").mkdir(parents=True)
    assert ssh_rig.pod.push(f"{source}{suffix}", dest, workers=1).files == 1
    assert files(ssh_rig.works[1]) == [lands]
    assert not ssh_rig.works[0].exists()
    assert ssh_rig.pod.pull(f"{source}{suffix}", f"{ssh_rig.root}/{dest}").files == 1
    assert files(ssh_rig.root) == [lands]


def test_a_tree_goes_to_all_workers_once_and_comes_back_from_each(rig, source):
    data = random.Random(0).randbytes(5 << 20)
    odd = os.fsdecode(b"odd \xff\n")
    (source / odd).write_bytes(data)
    (source / odd).chmod(0o750)
    (source / "link").symlink_to("nowhere")
    (source / "empty").mkdir()
    there = f"~/{rig.root.name}-copy"
    assert rig.pod.push(source, f"{there}/").bytes < 1.1 * len(data)
    assert rig.pod.pull(f"{there}/data", rig.root, workers="all").files == 3 * len(rig.workers)
    for worker in rig.workers:
        back = rig.root / f"worker-{worker}/data"
        assert (back / odd).read_bytes() == data
        assert (back / odd).stat().st_mode & 0o777 == 0o750
        assert os.readlink(back / "link") == "nowhere"
        assert (back / "empty").is_dir()


def test_a_missing_source_is_named_and_nothing_is_made(ssh_rig):
    with pytest.raises(NotFoundError, match="absent on this machine"):
        ssh_rig.pod.push(ssh_rig.root / "absent")
    with pytest.raises(NotFoundError, match=r"workers 0-2: there is no .*absent"):
        ssh_rig.pod.pull("absent", ssh_rig.root / "new/")
    assert not os.listdir(ssh_rig.root)


def test_a_folder_does_not_replace_a_file(ssh_rig, source):
    (ssh_rig.root / "file").write_text("kept")
    with pytest.raises(OnepodError, match="is a file, so a folder cannot go there"):
        ssh_rig.pod.pull(str(source), ssh_rig.root / "file")
    assert files(ssh_rig.root) == ["file"]


def test_a_link_from_an_earlier_pull_does_not_lead_out_of_the_destination(ssh_rig, tmp_path):
    (tmp_path / "outside").mkdir()
    ssh_rig.pod.exec(["ln", "-s", str(tmp_path / "outside"), "out"], workers=0)
    ssh_rig.pod.pull(".", ssh_rig.root)
    ssh_rig.pod.exec("rm out; mkdir out; touch out/file", workers=0)
    with pytest.raises(OnepodError, match="cannot go there"):
        ssh_rig.pod.pull(".", ssh_rig.root)
    assert not os.listdir(tmp_path / "outside")
