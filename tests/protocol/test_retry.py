import pytest
from hypothesis import given, strategies as st

from onepod.protocol.retry import Counts, Policy, next_attempt

OUTCOMES = ("succeeded", "failed", "hung", "lost", "cancelled", "timed_out")


def attempts(policy, outcomes):
    """How many a job gets whose attempts end so."""
    counts = Counts()
    for outcome in outcomes:
        if not (following := next_attempt(policy, counts, outcome)):
            break
        counts = following
    return counts.attempt


@pytest.mark.parametrize(
    ("policy", "outcomes", "expected"),
    [
        (Policy(0, False), "lost", 1),
        (Policy(5, False), "lost", 1),
        (Policy(0, True), "lost lost failed lost", 3),
        (Policy(2, False), "failed hung failed failed", 3),
        (Policy(1, True), "lost failed lost failed lost", 4),
        (Policy(0, True), "hung hung hung hung hung", 4),
        (Policy(1, True), "hung hung hung hung hung hung", 5),
        (Policy(0, True, free_hangs=0), "hung", 1),
        (Policy(9, True), "timed_out", 1),
        (Policy(9, True), "lost cancelled lost", 2),
        (Policy(9, True, most_attempts=2), "lost hung failed", 2),
    ],
)
def test_how_many_attempts_a_job_gets(policy, outcomes, expected):
    assert attempts(policy, outcomes.split()) == expected


@given(st.integers(0, 3), st.lists(st.sampled_from(OUTCOMES), max_size=12), st.integers(0, 12))
def test_with_recovery_a_lost_pod_costs_the_job_nothing(retries, outcomes, at):
    policy = Policy(retries, True)
    without = attempts(policy, outcomes)
    at = min(at, without - 1)
    assert attempts(policy, [*outcomes[:at], "lost", *outcomes[at:]]) == without + 1
