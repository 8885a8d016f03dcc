import json

from onepod.base.storage import Storage
from onepod.jobs.supervised.backend import Supervision
from onepod.model.errors import NotFoundError
from onepod.model.progress import Progress
from onepod.store import buckets
from tests.support.storage import storage_client


def no_pod():
    raise NotFoundError("there is no pod")


def test_finding_a_job_by_its_id_reads_no_other_but_the_latest(user, monkeypatch):
    cloud = user.emulator
    bucket = storage_client(cloud).create_bucket("lookup")
    for n in range(1, 21):
        state = {"format": 1, "workers": 1, "job": {"id": n, "name": f"j{n}"}}
        path = f"me/pod/20260101-0000{n:02}-{n}/logs/1/worker-0/state.json"
        bucket.blob(path).upload_from_string(json.dumps(state))
    buckets.remember(cloud.realm, "lookup", f"gs://{bucket.name}/me/pod")
    sent, send = [], Storage._once
    monkeypatch.setattr(Storage, "_once", lambda *a, **k: sent.append(a[1]) or send(*a, **k))
    for wanted, found, requests in ((None, 20, 3), (7, 7, 5), ("j3", 3, 41)):
        sent.clear()
        job = Supervision(cloud.realm, "lookup", no_pod, Progress(), "").find(wanted)
        assert (job.id, len(sent)) == (found, requests)
