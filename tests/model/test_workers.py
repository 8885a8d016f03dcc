import itertools

import pytest
from hypothesis import given, strategies as st

from onepod.model.errors import UsageError
from onepod.model.pods import Host
from onepod.model.workers import format_workers, select_workers

HOSTS = [Host(worker, worker // 4, "") for worker in range(8)]


@pytest.mark.parametrize(
    ("selector", "workers"),
    [
        (" ALL ", range(8)),
        ("0", [0]),
        ("3, 0,2 - 3,", [0, 2, 3]),
        ("1 2", [1, 2]),
        ("Slice: 1,0", [0, 4, 5, 6, 7]),
        ("slice:0-1", range(8)),
        (5, [5]),
        ([3, 1, 3], [1, 3]),
    ],
)
def test_a_selector_names_workers_in_order(selector, workers):
    assert select_workers(selector, HOSTS) == tuple(workers)


@pytest.mark.parametrize(
    ("selector", "hint"),
    [
        ("8", "Did you mean 7?"),
        ("2-99999999999999999", "Did you mean 2-7?"),
        ("slice:2", "Did you mean slice:1?"),
        ("3-1", "Did you mean 1-3?"),
        ("al", "Did you mean all?"),
        ("slise:1", "Did you mean slice:1?"),
        ("worker-3", "Did you mean 3?"),
        ("0..3", "Did you mean 0-3?"),
        (-1, "Did you mean 0?"),
        (itertools.count(), "no worker 8"),
        (" ", "is empty"),
        ([], "no worker is selected"),
        (True, "not a worker number"),
        (1.5, "not a worker number"),
    ],
)
def test_a_bad_selector_gets_the_nearest_right_one(selector, hint):
    with pytest.raises(UsageError) as error:
        select_workers(selector, HOSTS)
    assert hint in str(error.value)


def test_runs_of_workers_print_as_ranges():
    assert format_workers([7, 0, 1, 2, 3, 3]) == "0-3,7"


@given(st.sets(st.integers(0, 7), min_size=1))
def test_printed_workers_select_themselves(workers):
    assert set(select_workers(format_workers(workers), HOSTS)) == workers


@given(st.text("0189-,: alsice²"))
def test_any_text_selects_real_workers_or_is_a_usage_error(text):
    try:
        workers = select_workers(text, HOSTS)
    except UsageError:
        return
    assert set(workers) <= set(range(8))
