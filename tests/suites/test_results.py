import csv
import io
import json
import math
import os
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies as st

from onepod.store.runs import Run, save_run
from onepod.suites.log import MOST_BYTES, Log
from onepod.suites.reports.data import as_csv
from onepod.suites.reports.junit import as_junit
from onepod.suites.reports.page import as_page
from tests.support.programs import need

NASTY = '=1+1"><script>document.title="ran"</script><img src=x>\x1b]0;title\x07\x00]]>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def run_with(text, value=1.0):
    texts = {"project": text, "owner": text, "commit": text, "message": text, "notes": (text,)}
    return Run(text, "failed", metrics={text: value}, dimensions={text: text}, **texts)


@pytest.fixture
def history(offline, realm):
    config = {"better": {"speed": "higher"}}
    for speed, status in (
        (100, "passed"),
        (104, "passed"),
        (math.nan, "failed"),
        (80, "regressed"),
    ):
        metrics = {"loss": 0.5, "speed": speed}
        save_run(realm, Run("train-v4-8", status, "lab", metrics=metrics, config=config), "a log\n")
    save_run(realm, run_with(NASTY), NASTY)
    return offline


def test_history_and_trends_are_shown(history):
    overview = history("results").stdout.splitlines()[-1].split()
    assert overview[-4:] == ["2/4", "speed", "80", "▇█·▁"]
    assert "regressed" in history("results", "TRAIN").stdout
    runs = history.json("results", "train", "-n", 2)
    assert [(run["id"], run["metrics"]["speed"]) for run in runs] == [(3, None), (4, 80)]


def test_a_terminal_without_unicode_still_gets_the_table(history):
    assert "train-v4-8" in history("results", PYTHONIOENCODING="ascii").stdout


def test_two_runs_are_compared_with_the_direction_stated(history):
    assert "-20.0% worse" in history("results", "--compare", 1, 4).stdout
    assert history.json("results", "--compare", 1, 3)["change"] == {"speed": None, "loss": 0}


def test_a_regression_can_be_accepted_and_a_failure_cannot(history):
    history("results", "--accept", 4)
    assert history.json("results", "--show", 4)["accepted"]
    assert "cannot be a baseline" in history("results", "--accept", 3, code=2).stderr


def test_what_does_not_exist_is_named(history):
    assert "Did you mean train-v4-8?" in history("results", "trian-v4-8", code=1).stderr
    assert "there is no run" in history("results", "--show", 10**30, code=1).stderr


def test_no_results_is_no_error(offline):
    assert "no results yet" in offline("results").stderr
    assert json.loads(offline("results", "--json").stdout) == []


@pytest.mark.parametrize(
    "words", [[], ["script"], ["--show", 5], ["--log", 5], ["--compare", 4, 5], ["--csv", "-"]]
)
def test_the_terminal_gets_nothing_that_it_would_obey(history, words):
    shown = history("results", *words).stdout
    assert "<script>" in shown
    assert not set(shown) & set("\x1b\x07\x00")


@given(st.text(st.characters(exclude_categories=())) | st.just(NASTY), st.floats())
def test_any_text_stays_text_in_every_report(text, value):
    run, tame = run_with(f"{text}x", value), run_with("x", value)
    root = ElementTree.fromstring(as_junit([run], {0: text}).encode())
    assert len(root.findall("*/testcase/failure")) == 1
    pages = [Page(as_page([[r]], {0: r.name}, False).encode().decode()) for r in (run, tame)]
    assert pages[0].tags == pages[1].tags
    [row] = csv.DictReader(io.StringIO(as_csv([run]), newline=""))
    del row["value"]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row.values())


def test_a_browser_shows_the_page_with_charts_and_runs_nothing(history, tmp_path):
    history("results", "--html", "report.html")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    argv = [need("chromium"), *flags, "--dump-dom", (history.folder / "report.html").as_uri()]
    page = Page(subprocess.run(argv, capture_output=True, text=True, check=True).stdout)
    assert (page.tags.count("svg"), page.tags.count("circle")) == (3, 8)
    assert not {"script", "img", "link"} & set(page.tags)
    assert '<script>document.title="ran"</script>' in page.text


def test_a_log_keeps_whole_lines_and_its_end():
    log = Log(lambda _: None)
    for worker, data in ((0, b"a\xc3"), (1, b"10%\r100%\r\n"), (0, b"\xa9\n"), (0, b"end")):
        log.output(worker, 1, data)
    assert log.text() == "[1] 100%\n[0] aé\n[0] end\n"
    log.output(0, 1, (b"x" * 99 + b"\n") * 20_000 + b"last")
    assert "earlier lines were dropped" in log.text()[:50]
    assert log.text().endswith("last\n")
    assert len(log.text()) < MOST_BYTES + 100
