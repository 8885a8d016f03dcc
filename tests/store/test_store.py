import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from onepod.model.errors import OnepodError
from onepod.model.pods import Disk, Place, PodSpec
from onepod.model.realm import Realm
from onepod.store import database
from onepod.store.database import database_path, open_database
from onepod.store.pods import PodRecord, forget_pod, list_pods, load_pod, save_pod

SPEC = PodSpec("a", "v4-8", ("us-west4-a",), labels=(("k", "v"),), disks=(Disk("d", True),))
RECORD = PodRecord(SPEC, (Place("tpu-api", "p", "us-west4-a", "a"),), 12.5)


@pytest.fixture
def realm(tmp_path):
    return Realm(str(tmp_path / "home"), emulated=True)


def test_a_record_is_saved_replaced_and_forgotten(realm):
    save_pod(realm, RECORD._replace(adopted=True))
    save_pod(realm, RECORD)
    assert load_pod(realm, "a") == RECORD
    assert list_pods(realm)[0].spec.disks[0].read_only
    assert list_pods(realm._replace(emulated=False)) == []
    forget_pod(realm, "a")
    forget_pod(realm, "a")
    assert load_pod(realm, "a") is None


def test_the_database_is_private_and_in_wal_mode(realm):
    with open_database(realm) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        assert {p.stat().st_mode & 0o777 for p in Path(realm.folder).iterdir()} == {0o600}


def test_an_error_in_the_block_undoes_its_changes(realm):
    def fail_midway():
        with open_database(realm) as db:
            db.execute("DELETE FROM pods")
            raise KeyError

    save_pod(realm, RECORD)
    with pytest.raises(KeyError):
        fail_midway()
    assert list_pods(realm) == [RECORD]


def test_a_spec_with_more_or_fewer_fields_still_loads(realm):
    save_pod(realm, RECORD)
    with open_database(realm) as db:
        db.execute("UPDATE pods SET spec = ?", (json.dumps({"name": "a", "later": 1}),))
    assert load_pod(realm, "a").spec == PodSpec("a")


def test_a_migration_keeps_the_data_and_an_older_onepod_then_refuses(realm, monkeypatch):
    save_pod(realm, RECORD)
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, ("CREATE TABLE t (x)",)])
        assert list_pods(realm) == [RECORD]
    with pytest.raises(OnepodError, match="newer onepod"):
        list_pods(realm)


def test_a_damaged_file_says_that_no_pod_is_lost(realm):
    os.makedirs(realm.folder)
    Path(database_path(realm)).write_bytes(b"not a database" * 100)
    with pytest.raises(OnepodError, match="No pod is lost"):
        list_pods(realm)


def test_a_database_that_stays_locked_says_so(realm, monkeypatch):
    list_pods(realm)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(database_path(realm))) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(OnepodError, match="Another onepod command"):
            save_pod(realm, RECORD)


def test_several_processes_can_be_the_first_to_open(tmp_path):
    code = """if True:
        import sys
        from onepod.store.pods import PodRecord, PodSpec, Realm, save_pod
        while print(flush=True) or (home := sys.stdin.readline().strip()):
            save_pod(Realm(home, True), PodRecord(PodSpec(sys.argv[1]), (), 0))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", code, n], **pipes) for n in "abcd"]
    homes = [str(tmp_path / str(n)) for n in range(5)]
    for home in homes:
        for writer in writers:
            assert writer.stdout.readline()
        for writer in writers:
            print(home, file=writer.stdin, flush=True)
    for writer in writers:
        writer.communicate()
    for home in homes:
        assert [record.spec.name for record in list_pods(Realm(home, True))] == list("abcd")
