"""Sweeps on the emulator: ranking, repeating, detaching, and pods that come and go."""

import signal
from pathlib import Path

import pytest

import onepod as library
from tests.gke.test_jobs import heed_ctrl_c
from tests.queue.test_queue import gate
from tests.support.programs import eventually

WRITE = """echo '{"loss": {{x}}}' >> metrics.jsonl"""


def brief(result):
    return [(job["params"]["x"], job["state"], job["metrics"]) for job in result["jobs"]]


def succeeded(*values):
    return [(str(x), "succeeded", {"loss": x}) for x in values]


def test_points_are_ranked_and_only_those_that_failed_run_again(onepod, tmp_path):
    line = f"{WRITE}; [ {{{{x}}}} != 1 -o -e {tmp_path}/mended ] || exit 7"
    words = ("--grid", "x=3,1,2", "--chips", "1", "--better", "loss=lower")
    first = onepod.json("sweep", *words, "--", line, code=1)
    assert brief(first) == [*succeeded(2, 3), ("1", "failed", {"loss": 1})]
    assert (first["ok"], first["jobs"][2]["exit_code"]) == (False, 7)
    (tmp_path / "mended").touch()
    table = onepod("sweep", *words, "--html", tmp_path / "page.html", "--", line).stdout
    ids = [str(job["id"]) for job in first["jobs"]]
    assert [row.split() for row in table.splitlines()] == [
        ["JOB", "x", "STATE", "loss"],
        [str(int(ids[0]) + 1), "1", "succeeded", "1"],
        [ids[0], "2", "succeeded", "2"],
        [ids[1], "3", "succeeded", "3"],
    ]
    assert "x=3" in (tmp_path / "page.html").read_text()
    assert [run["status"] for run in onepod.json("results", "echo x=1")] == ["failed", "passed"]


def test_a_detached_sweep_is_picked_up_and_whole_pod_jobs_keep_their_own_metrics(onepod, tmp_path):
    onepod("exec", "--", """echo '{"stale": 1}' > metrics.jsonl""")
    onepod.write("points.csv", "x\n5\n4\n")
    line = f"{gate(tmp_path)}; [ $ONEPOD_WORKER = 0 ] || {WRITE}"
    words = ("--from", "points.csv", "--name", "whole", "--", line)
    ids = [job["id"] for job in onepod.json("sweep", "-d", *words)["jobs"]]
    assert [job["id"] for job in onepod.json("sweep", "-d", *words)["jobs"]] == ids
    (tmp_path / "go").touch()
    onepod("wait", ids[-1])
    assert [run["metrics"] for run in onepod.json("results", "whole")] == [{"loss": 5}, {"loss": 4}]
    assert brief(onepod.json("sweep", *words)) == succeeded(5, 4)
    assert onepod.json("jobs")[-1]["id"] == ids[-1]
    assert "stale" in (onepod.work(1) / "metrics.jsonl.previous").read_text()


def test_ctrl_c_cancels_the_jobs_that_are_left(onepod):
    words = ("--grid", "x=1,2,3", "--chips", "4", "--name", "slow", "--", "sleep 99{{x}}")
    with onepod.start("sweep", *words, preexec_fn=heed_ctrl_c) as sweep:
        next(line for line in sweep.stderr if b"2 running" in line)
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait() == 130
    assert [job["state"] for job in onepod.json("jobs")[-3:]] == ["cancelled"] * 3


def test_the_library_sweeps_and_picks_up_running_jobs(onepod, tmp_path, monkeypatch):
    for name, value in onepod.env.items():
        monkeypatch.setenv(name, value)
    line = f"{gate(tmp_path)}; cd $ONEPOD_OUTPUT; {WRITE}"
    given = {"grid": {"x": [1, 2]}, "chips": 2, "folder": onepod.folder}
    queued = library.sweep(line, detach=True, **given)
    (tmp_path / "go").touch()
    result = library.sweep(line, better={"loss": "higher"}, **given)
    assert (queued.ok, result.ok) == (False, True)
    assert [(job.id, job.metrics) for job in result.jobs] == [
        (queued.jobs[x - 1].id, {"loss": x}) for x in (2, 1)
    ]
    assert library.sweep(line, fresh=True, **given).jobs[0].id == queued.jobs[1].id + 1
    with pytest.raises(library.UsageError, match="--metrics cannot be"):
        library.sweep(line, metrics="/tmp/shared.jsonl", **given)


def test_points_run_again_when_their_files_change_unless_old_results_are_kept(onepod, tmp_path):
    line = f'{gate(tmp_path)}; echo {{\\"loss\\": $(cat code){{{{x}}}}}} > metrics.jsonl'
    words = ("--from", "rows.csv", "--chips", "1", "--name", "edited", "--", line)
    onepod.write("rows.csv", "x\n1\n")
    onepod.write("code", "1")
    onepod("sweep", "-d", *words)
    onepod.write("code", "2")
    assert "add --keep-old" in onepod("sweep", *words, code=125).stderr
    (tmp_path / "go").touch()
    onepod.write("rows.csv", "x\n1\n2\n")
    table = onepod("sweep", "--keep-old", "--csv", "report.csv", *words).stdout.splitlines()
    assert [row.split()[2:] for row in table[1:]] == [
        ["succeeded", "(old)", "11"],
        ["succeeded", "22"],
    ]
    jobs = onepod.json("sweep", *words)["jobs"]
    assert [(job["metrics"]["loss"], job["old"]) for job in jobs] == [(21, False), (22, False)]
    assert jobs[1]["id"] == int(table[2].split()[0])


def test_a_sweep_never_gets_the_metrics_of_another_pod_or_job(user):
    user.write("onepod.toml", "[pod]\nname = 'pod'\ntype = 'v4-8'")
    words = ("--grid", "x=1", "--name", "same", "--")
    user("up")
    user("sweep", "-d", *words, ": {{x}}")
    user("wait")
    other = Path(user.emulator.realm.folder, "outputs/pod-big-20300101-000000/worker-0")
    (other / "onepod-output/1").mkdir(parents=True)
    (other / "onepod-output/1/metrics.jsonl").write_text('{"loss": 9}')
    assert brief(user.json("sweep", *words, ": {{x}}")) == [("1", "succeeded", {})]

    user("sweep", "-d", *words, f"true; {WRITE}")
    user("wait")
    user("down", "--yes")
    user("up")
    [later] = user.json("sweep", "--grid", "x=1", *words[2:], WRITE.replace("{{x}}", "{{x}}7"))[
        "jobs"
    ]
    assert (later["id"], later["metrics"]) == (3, {"loss": 17})
    assert [run["metrics"] for run in user.json("results", "same")] == [{}, {"loss": 17}]


@pytest.mark.parametrize(
    ("bucket", "share"), [("", ()), ("bucket = 'gs://runs'", ("--chips", "1"))]
)
def test_metrics_are_read_after_the_pod_has_gone(user, bucket, share):
    user.write("onepod.toml", f"[pod]\nname = 'pod'\ntype = 'v4-8'\n{bucket}")
    words = ("--up", "--down", "--recover", "--grid", "x=1,2", *share, "--", WRITE)
    user("sweep", "-d", *words)
    user("wait", "2")
    eventually(lambda: not any(job["supervisor"] for job in user.json("jobs")), 60)
    assert brief(user.json("sweep", *words)) == succeeded(1, 2)
    assert (user.emulator.resources(), len(user.json("jobs"))) == ([], 2)
