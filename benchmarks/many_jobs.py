"""What many jobs and long logs cost. Each is measured at its size, and at a tenth of that."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from unittest import mock

from onepod.base.storage import Storage
from onepod.jobs.supervised import entries
from onepod.jobs.supervised.backend import Supervision
from onepod.jobs.supervised.batch import SupervisedBatch
from onepod.model.errors import NotFoundError
from onepod.model.jobs import JobSpec, Point
from onepod.model.progress import Progress
from onepod.model.realm import Realm
from onepod.model.sizes import format_size
from onepod.store import buckets, journal
from tests.support.cli import emulated_user
from tests.support.programs import eventually
from tests.support.sshd import processes_with
from tests.support.storage import storage_client


def measure(folder):
    found = {"poll": [_poll(folder / str(points), points) for points in (1_000, 10_000)]}
    with emulated_user(folder) as user:
        user("up", "pod", "--type", "v4-8", "--no-setup")
        found["lookup"] = [_lookup(user, jobs) for jobs in (100, 1_000)]
        found["logs"] = [_logs(user, size) for size in (50, 500)]
        found["supervisors"] = _supervisors(user, 64)
    return found


def _poll(folder, count):
    """Seconds for the next status of a half-done sweep after a change, and that change's bytes."""
    points = [Point(f"sweep lr={n}", ["python", "train.py", f"--lr={n}"]) for n in range(count)]
    order = journal.Order(
        1, "token", time.time(), "work", (), False, (), JobSpec("", points=points)
    )
    folder.mkdir(parents=True)
    journal.write(str(folder), order, journal.State("follow"))
    writer, reader = journal.Journal(str(folder)), journal.Journal(str(folder))
    ended = entries.entry_of(order.status(1)._replace(state="succeeded", exit_code=0, ended=1.0))
    writer.add(dict.fromkeys(range(1, count // 2), ended))
    batch, samples = SupervisedBatch(Realm(str(folder), True), reader, Progress()), []
    batch.statuses()
    for job in range(count // 2, count // 2 + 21):
        before = {path: path.read_bytes() for path in folder.iterdir()}
        writer.add({job: ended})
        began = time.perf_counter()
        assert batch.statuses()[job - 1].state == "succeeded"
        samples.append(time.perf_counter() - began)
    written = sum(len(path.read_bytes().removeprefix(old)) for path, old in before.items())
    return statistics.median(samples), written


def _lookup(user, count):
    """Requests to find a job by its id, when its pod is gone."""
    realm, pod = user.emulator.realm, f"gone{count}"
    bucket = storage_client(user.emulator).create_bucket(pod)
    for n in range(1, count + 1):
        state = {"format": 1, "workers": 1, "job": {"id": n, "name": f"job{n}"}}
        path = f"me/{pod}/20260101-{n:06}-{n}/logs/1/worker-0/state.json"
        bucket.blob(path).upload_from_string(json.dumps(state))
    buckets.remember(realm, pod, f"gs://{pod}/me/{pod}")
    gone = mock.Mock(side_effect=NotFoundError("there is no pod"))
    with mock.patch.object(Storage, "_once", autospec=True, side_effect=Storage._once) as sent:
        assert Supervision(realm, pod, gone, Progress(), "").find(7).id == 7
    return sent.call_count


def _logs(user, megabytes):
    """Seconds and peak memory of `logs --json`."""
    user("run", "-d", "--", f"yes {'x' * 99} | head -n {megabytes * 10_000}")
    eventually(lambda: user.json("jobs")[-1]["ended"], 300)
    began, peak, size = time.perf_counter(), 0, 0
    with user.start("logs", "--json", stderr=subprocess.DEVNULL) as process:
        while block := process.stdout.read(1 << 20):
            size += len(block)
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = max(peak, int([*status.split(), 0][0]) * 1024)
    assert (process.returncode, size > megabytes * 10**6) == (0, True)
    return time.perf_counter() - began, peak


def _supervisors(user, count):
    def running():
        own = processes_with("cmdline", user.emulator.realm.home)
        return {*own} & {*processes_with("cmdline", "onepod.jobs.supervised.process")}

    for _ in range(count):
        user("run", "-d", "--queue", "--recover", "--", "sleep 600")
    eventually(
        lambda: all(job["reason"] != "it waits for the pod" for job in user.json("jobs")), 300
    )
    assert [job["supervisor"] for job in user.json("jobs")[-count:]] == ["running"] * count
    pages = (int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in running())
    found = len(running()), sum(pages) * os.sysconf("SC_PAGE_SIZE")
    user("cancel", "--all")
    return found


def table(row):
    (small, _), (poll, written) = row["poll"]
    (short, _), (long, memory) = row["logs"]
    (few, many), (processes, size) = row["lookup"], row["supervisors"]
    rows = (
        (
            "A status poll of a supervised sweep of 10,000 points",
            f"{1000 * poll:.1f} ms; a change writes {written} bytes",
            "20 ms",
            poll <= 0.02,
            poll / small,
        ),
        ("Finding one of 1,000 jobs in a bucket", f"{many} requests", "5", many <= 5, many / few),
        ("`logs --json` of 500 MB", format_size(memory), "100 MB", memory <= 1e8, long / short),
    )
    yield "| work | measured | target | over a tenth of the work, at most 12x | met |"
    yield "|---|---|---|---|---|"
    for *cells, met, growth in rows:
        verdict = "yes" if met and growth <= 12 else "**no**"
        yield f"| {' | '.join(cells)} | {growth:.1f}x | {verdict} |"
    found, verdict = f"{processes}, of {format_size(size)}", "yes" if processes == 1 else "**no**"
    yield f"| Supervisors for 64 jobs | {found} | 1 | | {verdict} |"
