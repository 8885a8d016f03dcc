import pytest
from hypothesis import given, strategies as st

from onepod.model.durations import format_duration, parse_duration
from onepod.model.errors import UsageError


@pytest.mark.parametrize(
    ("value", "seconds"),
    [(90, 90), ("90", 90), ("90s", 90), ("1H 30 min", 5400), ("1.5h", 5400), ("2d", 172800)],
)
def test_durations_are_read_as_seconds(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize(
    "value",
    ["", "-5", -5, "1h30", "1:30", "1,5h", "5x", "1m1h", "h", float("nan"), True, "9" * 400],
)
def test_an_unclear_duration_is_refused(value):
    with pytest.raises(UsageError, match="1h30m"):
        parse_duration(value)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.4, "0.4s"), (59.7, "1m"), (252, "4m12s"), (11100, "3h05m"), (187200, "2d4h"), (-1, "0s")],
)
def test_durations_print_their_two_largest_units(seconds, text):
    assert format_duration(seconds) == text


@given(st.floats(0, 1e8))
def test_a_printed_duration_reads_back_close(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06, abs=0.06)
