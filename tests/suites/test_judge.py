import math

import pytest

from onepod.model.pods import PodSpec
from onepod.store.runs import Run, accept_run, baseline, save_run
from onepod.suites.judge import judge
from onepod.suites.model import Bound, Case
from tests.suites.noise import alarm_rates

CASE = Case("t", "s.toml:1", PodSpec())
STEADY = [Run("t", "passed", metrics={"a": value}) for value in (99, 100, 101, 100, 100, 100)]


def verdict(value, history=(), problems=(), **fields):
    run = Run("t", "passed", metrics={} if value is None else {"a": value})
    return judge(CASE._replace(**fields), run, problems, history)


@pytest.mark.parametrize("sign", ["<", "<=", ">", ">=", "==", "!="])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, None])
def test_what_is_no_finite_number_meets_no_bound(sign, value):
    assert verdict(value, expect=[Bound("a", sign, 1)]).status == "failed"


def test_a_bound_is_met_or_named():
    assert verdict(1, expect=[Bound("a", ">=", 1)]).status == "passed"
    assert verdict(1, expect=[Bound("a", ">", 1)]).message == "a is 1, expected > 1"


def test_a_torn_file_fails_a_judged_test_and_is_noted_for_another():
    assert verdict(2, problems=["torn"], expect=[Bound("a", ">", 1)]).status == "failed"
    assert verdict(2, problems=["torn"]).notes == ("torn",)


def test_only_a_move_in_the_worse_direction_is_a_regression():
    statuses = [
        verdict(value, STEADY, better={"a": better}).status
        for better in ("higher", "lower")
        for value in (90, 98, 110)
    ]
    assert statuses == ["regressed", "passed", "passed", "passed", "passed", "regressed"]
    assert "a fell to 90" in verdict(90, STEADY, better={"a": "higher"}).message


def test_a_short_history_is_no_baseline():
    run = verdict(1, STEADY[:4], better={"a": "higher"})
    assert run.status == "passed"
    assert "no baseline yet" in run.notes[0]


def test_the_baseline_is_this_projects_passes_back_to_an_accepted_run(realm):
    for status in ("passed", "failed", "regressed", "passed"):
        save_run(realm, Run("t", status, "ours"))
    save_run(realm, Run("t", "passed", "theirs"))
    assert [run.id for run in baseline(realm, "t", "ours", 20)] == [4, 1]
    accept_run(realm, 3)
    assert [run.id for run in baseline(realm, "t", "ours", 20)] == [4, 3]


@pytest.mark.parametrize(("runs", "least_power"), [(5, 0.75), (20, 0.99)])
def test_noise_seldom_raises_an_alarm_and_a_real_drop_does(runs, least_power):
    false, found = alarm_rates("normal", 0.02, runs, (0, 0.2), 5000)
    assert false < 0.003
    assert found > least_power
