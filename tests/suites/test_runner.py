import json
import os
import signal
import sqlite3
import sys
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from onepod.model.pods import PodSpec
from onepod.model.realm import Realm
from onepod.store.batches import list_claims, new_batch
from onepod.store.database import database_path
from onepod.store.runs import Run, save_run
from onepod.suites.batch import OpenBatch
from onepod.suites.load import load_suite
from onepod.suites.model import Case
from onepod.suites.prepare import Plan
from onepod.suites.runner import Audience, _Runner, next_to_start
from onepod.suites.version import files_digest, version_of
from tests.suites.test_metrics import field, record
from tests.support.digits import BORROW
from tests.support.library import git
from tests.support.programs import REPO, eventually
from tests.support.sessions import children, kill

JSONL = 'metrics = { jsonl = "m.jsonl" }\nexpect = { a = ">= 1" }'
WRITE = """echo '{"a": 1}' >"""


def entry(name, run, more=""):
    type = "" if "type" in more else 'type = "v4-8"'
    return f"[[test]]\nname = {json.dumps(name)}\nrun = {json.dumps(run)}\n{type}\n{more}\n"


def by_name(document):
    return {test["name"].rpartition("-v")[0]: test for test in document["tests"]}


def event(value):
    """An event file in which the scalar a is 1 or 2."""
    simple_value = b"\x15" + {1: b"\0\0\x80\x3f", 2: b"\0\0\0\x40"}[value]
    return record(field(5, field(1, field(1, b"a") + simple_value)))


def test_each_test_gets_its_own_verdict_and_no_pod_is_left(user):
    user.emulator.configure(stock={"us-east5-b": 0})
    for _ in range(5):
        save_run(
            user.emulator.realm, Run("worse-v4-8", "passed", user.folder.name, metrics={"a": 9})
        )
    pasted = [
        "mkdir -p out",
        "cd out",
        "export A={{params.a}}",
        """echo "{\\"a\\": $A}" >m.jsonl""",
    ]
    secret = ["echo $TOKEN", """echo "{\\"key\\": \\"$TOKEN\\"}" >m.jsonl"""]
    user.write("m.jsonl", '{"a": 1}')
    user.write(
        "s.toml",
        entry("Pasted é", pasted, JSONL.replace("m.j", "out/m.j") + '\nsetup = ["touch made"]')
        + entry("fails", ["echo why >&2", "(exit 7)", "echo not reached"])
        + entry("bad setup", "true", 'setup = "false"')
        + entry("slow", "sleep 100", "timeout = 0.2")
        + entry("stale", "true", JSONL)
        + entry("worse", WRITE + "m.jsonl", JSONL + '\nbetter = { a = "higher" }')
        + entry("no stock", "true", 'zone = "us-east5-b"\nqueue_timeout = 0.2')
        + entry("secret", secret, "metrics.jsonl = 'm.jsonl'\nenv.TOKEN = { from_env = true }"),
    )
    git(user.folder, "init")
    git(user.folder, "commit", "--allow-empty", "-m", "first")
    document = user.json(
        "test", "s.toml", "--var", "a=2", "--junit", "out/j.xml", code=1, TOKEN="hunter2"
    )
    tests = by_name(document)
    assert {name: test["status"] for name, test in tests.items()} == {
        "Pasted é": "passed",
        "fails": "failed",
        "bad setup": "failed",
        "slow": "timed_out",
        "stale": "failed",
        "worse": "regressed",
        "no stock": "no_capacity",
        "secret": "passed",
    }
    assert not document["ok"]
    assert tests["Pasted é"]["metrics"] == {"a": 2}
    assert tests["Pasted é"]["commit"] == git(user.folder, "rev-parse", "HEAD")
    assert tests["fails"]["message"].startswith("run exited with 7 on worker 0\n[0] why")
    assert "wrote no file m.jsonl" in tests["stale"]["message"]
    assert "not reached" not in user("results", "--log", tests["fails"]["id"]).stdout
    suite = ElementTree.parse(user.folder / "out/j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["8", "5", "1"]

    assert tests["secret"]["dimensions"] == {"key": "***"}
    database = sqlite3.connect(database_path(user.emulator.realm))
    logs = [zlib.decompress(log).decode() for (log,) in database.execute("SELECT zlib FROM logs")]
    assert "hunter2" not in "".join([*database.iterdump(), *logs])
    database.close()


def test_lack_of_capacity_alone_has_its_own_exit_code(user):
    user.emulator.configure(quota={"us-central2-b": 0})
    user.write("s.toml", entry("t", "true"))
    assert "NO CAPACITY t-v4-8" in user("test", "s.toml", code=3).stderr


def test_a_preempted_test_starts_again_on_a_new_pod(user, tmp_path):
    mark = tmp_path / "started"
    user.write("s.toml", entry("t", f"[ -e {mark} ] || {{ touch {mark}; sleep 100; }}"))
    process = user.start("test", "s.toml", "--json")
    eventually(mark.exists, 60)
    user("emulator", "fault", "preempt", list_claims(user.emulator.realm)[0].pod, "0.5")
    [test] = json.loads(process.communicate()[0])["tests"]
    assert (process.returncode, test["status"], test["attempts"]) == (0, "passed", 2)


def test_a_lost_test_gets_a_new_pod_even_if_the_old_one_looks_whole(user, tmp_path):
    mark = tmp_path / "started"
    first = f"touch {mark} left; kill -9 $PPID; sleep 100"
    user.write("s.toml", entry("t", f"[ -e {mark} ] || {{ {first}; }}; test ! -e left"))
    [test] = user.json("test", "s.toml")["tests"]
    assert (test["status"], test["attempts"]) == ("passed", 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_pod_and_no_request(user, tmp_path, number):
    user.emulator.configure(stock={"us-east5-b": 0})
    mark = tmp_path / "started"
    queued = entry("queued", "true", 'zone = "us-east5-b"')
    user.write("s.toml", entry("running", f"touch {mark}; sleep 100") + queued)
    process = user.start("test", "s.toml")
    eventually(mark.exists, 60)
    process.send_signal(number)
    process.communicate()
    if number == signal.SIGKILL:
        eventually(lambda: not list_claims(user.emulator.realm))
    else:
        assert process.returncode == 130
    assert not user.emulator.resources()


def test_a_suite_that_was_killed_whole_clears_up_and_resumes(user, tmp_path):
    count, mark = tmp_path / "count", tmp_path / "started"
    second = entry("second", f"[ -e {mark} ] || {{ touch {mark}; sleep 100; }}")
    user.write("s.toml", entry("first", f"echo ran >>{count}") + second)
    process = user.start("test", "s.toml", "--max-chips", 4)
    eventually(mark.exists, 60)
    os.kill(process.pid, signal.SIGSTOP)
    kill(*children(process.pid), process.pid)
    process.communicate()
    assert user.emulator.resources()
    said = user("test", "s.toml").stderr
    assert "Resuming: 1 of 2" in said
    assert "2 passed" in said
    assert count.read_text() == "ran\n"


@pytest.mark.parametrize("keep_old", [False, True])
def test_a_verdict_from_before_any_synced_file_changed_is_not_current(tmp_path, keep_old):
    (project := tmp_path / "project").mkdir()
    (project / "s.toml").write_text(entry("first", "true"))
    realm, plan = Realm(str(tmp_path / "home"), True), Plan(load_suite(f"{project}/s.toml"), 4)
    batch = OpenBatch(new_batch(realm, ""), "", 0)
    [case] = plan.suite.cases
    files = files_digest(realm, plan.suite.project)
    version = version_of(files, plan.suite.project_for(case), case.config())
    save_run(realm, Run(case.name, "passed", batch=batch.id, version=version))

    def notes():
        return [
            run.notes for run in _Runner(realm, plan, batch, Audience(), keep_old).done.values()
        ]

    assert notes() == [()]
    (project / "untracked.py").touch()
    assert notes() == [("old: it ran before its files or environment changed",)] * keep_old


def upload(file, url):
    put = "import sys; from onepod.base.storage import Storage as S; S(sys.argv[1], str).write"
    put += "(sys.argv[2], open(sys.argv[3], 'rb'))"
    return f'{sys.executable} -c "{put}" $STORAGE_EMULATOR_HOST {url} {file}'


def test_tests_share_a_pod_that_stays_and_see_only_their_own_metrics(user, tmp_path):
    user("up", "mine", "--type", "v4-16")
    user.write("one", event(1))
    user.write("two", event(2))
    events = 'metrics.tensorboard = "logs"\nexpect = { "eval/a" = "== 2" }'
    write = "mkdir -p logs/{train,eval}; cp one logs/train/x.tfevents; cp two logs/eval/x.tfevents"
    tests = [
        ("events", write, events),
        ("old events", "true", events),
        ("worker 1", f"[ $ONEPOD_WORKER = 0 ] || {WRITE} m.jsonl", JSONL),
        ("old lines", "true", JSONL),
        ("output", WRITE + "$ONEPOD_OUTPUT/m.jsonl", JSONL.replace("m.j", "${ONEPOD_OUTPUT}/m.j")),
        (
            "bucket",
            [f"{WRITE} m", upload("m", "gs://bucket/m.jsonl")],
            JSONL.replace("m.j", "gs://bucket/m.j"),
        ),
        ("old object", "true", JSONL.replace("m.j", "gs://bucket/m.j")),
        (
            "own folder",
            upload("one", "${GCS_OUTPUT}x.tfevents"),
            'output = "gs://bucket/runs"\nmetrics.tensorboard = "$GCS_OUTPUT"\nexpect.a = "== 1"',
        ),
    ]
    text = "".join(
        entry(name, run, f'type = ["v4-8", "v4-16"]\n{more}') for name, run, more in tests
    )
    user.write("s.toml", text)
    document = user.json("test", "s.toml", "-p", "mine", code=1)
    assert {name: test["status"] for name, test in by_name(document).items()} == {
        name: "failed" if name.startswith("old") else "passed" for name, _, _ in tests
    }, [test["message"] for test in document["tests"]]

    mark = tmp_path / "started"
    user.write("s.toml", f'[[test]]\nname = "t"\nrun = "touch {mark}; sleep 100"')
    process = user.start("test", "s.toml", "-p", "mine")
    eventually(mark.exists, 60)
    process.terminate()
    process.communicate()
    assert user.json("jobs", "mine")[-1]["state"] == "cancelled"
    user("down", "mine")


@pytest.mark.parametrize(
    ("more", "flags", "error"),
    [
        ("slices = 2", ["--max-chips", "4"], "s.toml:1: t-2xv4-8: it needs 8 chips"),
        ("env.KEY = { from_env = true }", [], "s.toml:1: t-v4-8: KEY is not set"),
        ("reservation = 'a b'", [], "s.toml:1: t-v4-8: 'a b' is not a reservation"),
        ("", ["--bigquery", "lab.xlml"], "Set BIGQUERY_EMULATOR_HOST"),
        ("", ["--html", "s.toml/report.html"], "cannot be written"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_created(offline, realm, more, flags, error):
    offline.write("s.toml", entry("t", "true", more))
    assert error in offline("test", "s.toml", *flags, code=2).stderr
    assert not Path(realm.emulator_folder).exists()


def test_listing_and_a_dry_run_create_nothing(offline, realm):
    offline.write("s.toml", entry("t", "echo {{a}}"))
    assert offline.json("test", "s.toml", "--list")["tests"][0]["chips"] == 4
    assert "echo 5" in offline("test", "s.toml", "--dry-run", "--var", "a=5").stdout
    assert not Path(realm.emulator_folder).exists()


def test_tests_start_while_their_chips_fit():
    large, small = (Case(type, "", PodSpec(type=type)) for type in ("v4-32", "v4-8"))
    plan = Plan(None, max_chips=20)
    assert next_to_start([large, small], [], plan) == large
    assert next_to_start([large, small], [large], plan) == small
    assert next_to_start([small], [large, small], plan) is None
    assert next_to_start([small], [small], plan._replace(pod="mine")) is None


def test_the_example_suite_passes(user):
    for name in ("suite.toml", "smoke.sh", "benchmark.py"):
        user.write(name, (REPO / "examples/suite" / name).read_text())
    user.write("onepod.toml", f"[[setup.step]]\nrun = '{BORROW}'\n")
    document = user.json("test", "suite.toml")
    names = [test["name"] for test in document["tests"]]
    assert (document["ok"], names) == (True, ["smoke-v4-8", "smoke-2xv4-8", "train-v4-8"])
    assert document["tests"][2]["metrics"]["examples_per_second"] > 0
