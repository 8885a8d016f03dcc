"""The checks that a pod's supervisor makes between its steps."""

import time
from pathlib import Path

from onepod.lifecycle import limits
from onepod.model.realm import Realm
from onepod.store.connections import limit_file


def test_a_check_that_fails_in_an_unforeseen_way_begins_again(tmp_path, monkeypatch):
    realm, begun = Realm(str(tmp_path), True), []

    def checks(*_):
        begun.append(time.time())
        raise RuntimeError
        yield

    monkeypatch.setitem(limits._KINDS, "idle", checks)
    Path(realm.pod_folder("pod")).mkdir(parents=True)
    Path(limit_file(realm, "pod", "idle")).write_text("60")
    pod = limits.Limits(realm, "pod")
    for now in (1000, 1001, 1060):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert pod.exist()
        pod.check()
    assert begun == [1000, 1060]
