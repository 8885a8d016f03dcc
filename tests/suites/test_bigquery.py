import math
import sys

import pytest

from onepod.model.errors import CloudError, UsageError
from onepod.store.database import open_database
from onepod.store.runs import Row, Run, save_run
from onepod.suites.bigquery import Exporter
from tests.suites.services import serving

CONFIG = {"pod": {"type": "v4-8", "project": "lab", "slices": 2}}
SIZES = {"job_history": 4, "metric_history": 3, "metadata_history": 22}


@pytest.fixture
def google(monkeypatch):
    with serving() as server:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def runs(realm):
    rows = (Row({"ms": 2.0}, {"batch": "1"}), Row({"ms": 9.0}, {"batch": "8"}))
    runs = [
        Run("flat", "passed", metrics={"a": 1.0, "bad": math.nan, "worse": math.inf}),
        Run("lines", "regressed", metrics={"ms": 9.0}, rows=rows),
        Run("missed", "no_capacity"),
    ]
    return [save_run(realm, run._replace(uuid=run.name, owner="é", config=CONFIG)) for run in runs]


def sizes(google):
    return {table: len(rows) for table, rows in google.tables.items()}


# Assumes: xlml's three BigQuery tables have these columns, all REQUIRED, and status 0, 1 or 2.
# Source: ml-auto-solutions, `deployment/schema/` and `xlml/utils/bigquery.py`.
def test_runs_arrive_in_xlmls_tables(offline, google, runs):
    done = offline("results", "--bigquery", "lab:xlml", BIGQUERY_EMULATOR_HOST=google.url)
    assert "sent 3 new runs" in done.stderr
    jobs = google.tables["job_history"]
    statuses = [(job["job_name"], job["job_status"]) for job in jobs]
    assert statuses == [("flat", 0), ("lines", 1), ("lines", 1), ("missed", 2)]
    assert list(jobs[0]) == ["uuid", "timestamp", "owner", "job_name", "job_status"]
    assert google.tables["metric_history"] == [
        {"job_uuid": job["uuid"], "metric_key": key, "metric_value": value}
        for job, key, value in zip(jobs, ("a", "ms", "ms"), (1, 2, 9), strict=False)
    ]
    rows = [row for row in google.tables["metadata_history"] if row["job_uuid"] == jobs[2]["uuid"]]
    metadata = {row["metadata_key"]: row["metadata_value"] for row in rows}
    assert (metadata["batch"], metadata["multislice_topology"]) == ("8", "2xv4-8")


def test_sending_twice_adds_no_rows_even_if_this_machine_forgot(realm, google, runs):
    assert [Exporter(realm, "lab.xlml").send(runs) for _ in range(2)] == [3, 0]
    with open_database(realm) as database:
        database.execute("DELETE FROM exports")
    Exporter(realm, "lab.xlml").send(runs)
    assert sizes(google) == SIZES


@pytest.mark.parametrize("fault", ["refuse", "fail"])
def test_a_failed_export_is_finished_by_the_next(realm, google, runs, fault):
    google.faults["metadata_history"] = fault
    with pytest.raises(CloudError, match="Nothing is lost"):
        Exporter(realm, "lab.xlml").send(runs[:2])
    assert "job_history" not in google.tables
    assert Exporter(realm, "lab.xlml").send(runs) == 3
    assert sizes(google) == SIZES


def test_a_lost_reply_doubles_nothing(realm, google, runs):
    google.faults["metric_history"] = "lose the reply"
    Exporter(realm, "lab.xlml").send(runs)
    assert sizes(google) == SIZES


def test_a_wrong_dataset_is_named(realm, google, runs):
    with pytest.raises(UsageError, match=r"PROJECT\.DATASET"):
        Exporter(realm, "xlml")
    with pytest.raises(CloudError, match=r"could not send results to lab\.other"):
        Exporter(realm, "lab.other").send(runs)


def test_a_missing_extra_is_named(realm, google, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.bigquery", None)
    with pytest.raises(UsageError, match=r"pip install '\.\[bigquery\]'"):
        Exporter(realm, "lab.xlml")
