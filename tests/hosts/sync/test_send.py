import os
import random
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from onepod.model.errors import BusyError

pytest_plugins = ["tests.support.sessions"]

NAMES = ["a", "b.py", "a b", "-rf", "new\nline", "é", os.fsdecode(b"\xff\xfe"), "*", "c:\\"]
LARGE = random.Random(0).randbytes(2 << 20)


def snapshot(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            read = os.readlink if stat.S_ISLNK(mode) else Path.read_bytes
            found[path.relative_to(root)] = (mode, None if stat.S_ISDIR(mode) else read(path))
    return found


def sync_and_compare(rig):
    result = rig.pod.sync()
    for work in rig.works:
        assert snapshot(work) == snapshot(rig.root)
    return result


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def is_folder(path):
    return path.is_dir() and not path.is_symlink()


def remove(path):
    if is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def edit_at_random(root, dice):
    paths = sorted(root / path for path in snapshot(root))
    new = dice.choice([root, *filter(is_folder, paths)]) / dice.choice(NAMES)
    old = dice.choice(paths or [new])
    action = dice.choice(["file", "file", "folder", "link", "mode", "delete", "rename", "swap"])
    if action in ("file", "folder", "link"):
        path = dice.choice([new, new, old])
        remove(path)
        if action == "file":
            path.write_bytes(dice.choice([b"", b"same", dice.randbytes(4), LARGE[:300_000]]))
        elif action == "folder":
            path.mkdir()
        else:
            path.symlink_to(dice.choice([*NAMES, "..", "nowhere/at all"]))
    elif action == "delete":
        remove(old)
    elif action == "mode" and paths and not old.is_symlink():
        old.chmod(dice.choice([0o700, 0o755] if old.is_dir() else [0o400, 0o644, 0o755]))
    elif action == "rename" and paths and _unrelated(old, new):
        remove(new)
        old.rename(new)
    elif action == "swap" and paths and _unrelated(old, other := dice.choice(paths)):
        old.rename(root / "spare")
        other.rename(old)
        (root / "spare").rename(other)


def _unrelated(one, other):
    return not (one.is_relative_to(other) or other.is_relative_to(one))


@pytest.mark.parametrize("seed", range(3))
def test_hosts_equal_the_project_after_any_edits(rig, seed):
    dice = random.Random(seed)
    for _ in range(30):
        for _ in range(dice.randint(1, 8)):
            edit_at_random(rig.root, dice)
        sync_and_compare(rig)
    assert rig.pod.sync()[:2] == (0, 0)
    assert not rig.notes


@pytest.mark.parametrize("seed", range(3))
def test_hosts_have_all_of_the_project_after_any_edits_on_both_sides(ssh_rig, seed):
    dice = random.Random(seed)
    ssh_rig.pod.sync()
    for _ in range(30):
        for _ in range(dice.randint(1, 8)):
            edit_at_random(dice.choice([ssh_rig.root, ssh_rig.works[1]]), dice)
        ssh_rig.pod.sync()
        held = snapshot(ssh_rig.works[1])
        for path, (mode, content) in snapshot(ssh_rig.root).items():
            if stat.S_ISDIR(mode):
                assert stat.S_ISDIR(held[path][0])
            else:
                assert held[path] == (mode, content)


def test_what_a_job_wrote_is_never_deleted(rig):
    write(rig.root, {"out/ours": b"1", "taken-over": b"1"})
    rig.pod.run("echo 2 > out/result; echo 2 > taken-over").wait()
    remove(rig.root / "out")
    remove(rig.root / "taken-over")
    assert rig.pod.sync().deleted == 1
    for work in rig.works:
        assert set(map(str, snapshot(work))) == {"out", "out/result", "taken-over"}


def test_a_file_changed_on_a_host_is_restored_and_set_aside(rig):
    write(rig.root, {"src/a": b"ours", "src/b": b"ours"})
    rig.pod.sync()
    (rig.works[1] / "src/a").write_bytes(b"edited there")
    (rig.works[0] / "src/b").unlink()
    sync_and_compare(rig)
    [note] = rig.notes
    assert "src/a had been changed on worker 1" in note
    assert Path(note.partition("kept in ")[2], "src/a").read_bytes() == b"edited there"


def test_a_folder_that_was_moved_and_linked_to_is_restored_and_left_alone(ssh_rig):
    write(ssh_rig.root, {"data/kept": b"1", "data/dropped": b"2"})
    ssh_rig.pod.sync()
    work = ssh_rig.works[1]
    moved = (work / "data").rename(f"{work}-data")
    (work / "data").symlink_to(moved)
    remove(ssh_rig.root / "data/dropped")
    sync_and_compare(ssh_rig)
    assert sorted(os.listdir(moved)) == ["dropped", "kept"]


def test_a_work_folder_deleted_while_in_use_is_restored_and_watched_again(ssh_rig):
    write(ssh_rig.root, {"a": b"1"})
    ssh_rig.pod.sync()
    with subprocess.Popen(["cat"], cwd=ssh_rig.works[1], stdin=subprocess.PIPE):
        for victim in (ssh_rig.works[1], ssh_rig.works[1] / "a"):
            remove(victim)
            sync_and_compare(ssh_rig)


def test_many_projects_do_not_use_up_a_hosts_watches(ssh_rig, tmp_path):
    for number in range(8):
        ssh_rig.with_project(tmp_path / f"other-{number}").pod.sync()
    held = Path(f"/proc/{ssh_rig.agent_pid(1)}/fd").iterdir()
    assert sum("inotify" in os.path.realpath(path) for path in held) <= 4


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"torn")])
def test_without_the_index_only_changes_are_sent(ssh_rig, damage):
    write(ssh_rig.root, {"large": LARGE, "gone": b"1"})
    ssh_rig.pod.sync()
    for path in Path(ssh_rig.link.folder).glob("sync-*.index"):
        damage(path)
    remove(ssh_rig.root / "gone")
    write(ssh_rig.root, {"new": b"2"})
    assert sync_and_compare(ssh_rig)[:2] == (1, 1)


def test_data_crosses_the_link_once_and_a_rename_sends_none(rig):
    write(rig.root, {"old/large": LARGE})
    assert sync_and_compare(rig).bytes < 1.1 * len(LARGE)
    (rig.root / "old").rename(rig.root / "new")
    assert sync_and_compare(rig).bytes < 2000


def test_small_edits_in_a_large_file_send_little(ssh_rig):
    data = bytearray(LARGE)
    write(ssh_rig.root, {"large": data})
    ssh_rig.pod.sync()
    for start, stop, new in [(9, 12, b"new"), (99_999, 99_999, b"more"), (500_000, 900_000, b"")]:
        data[start:stop] = new
        write(ssh_rig.root, {"large": data})
        assert sync_and_compare(ssh_rig).bytes < 100_000


def test_a_reader_never_sees_a_half_written_file(ssh_rig):
    versions = [random.Random(seed).randbytes(1 << 20) for seed in range(6)]

    def send(some):
        for data in some:
            write(ssh_rig.root, {"file": data})
            ssh_rig.pod.sync()

    send(versions[:1])
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send, versions[1:])
        while not sending.done():
            assert (ssh_rig.works[1] / "file").read_bytes() in versions
            assert os.listdir(ssh_rig.works[1]) == ["file"]
        sending.result()


def test_sync_refuses_under_a_job_unless_forced(rig):
    rig.pod.run("sleep 100", name="training")
    write(rig.root, {"large": LARGE * 3})
    with pytest.raises(BusyError, match="training"):
        rig.pod.sync()
    assert not any(os.listdir(work) for work in rig.works)
    assert rig.pod.sync(force=True).sent == 1
