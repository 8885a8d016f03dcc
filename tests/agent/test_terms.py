from hypothesis import given, strategies as st

from onepod.agent.ending.terms import motive, outcome

STATES = ["", "succeeded", "failed", "lost", "cancelled"]
CLAIMS = st.fixed_dictionaries(
    {
        "job": st.integers(1, 3),
        "down": st.booleans(),
        "again": st.lists(st.sampled_from(["lost", "failed"])),
    }
)
TERMS = st.fixed_dictionaries(
    {
        "bucket": st.sampled_from(["", "gs://b"]),
        "idle_timeout": st.sampled_from([0, 60, 3600]),
        "claim": st.none() | CLAIMS,
    }
)


@given(TERMS, st.integers(0, 4), st.sampled_from(STATES), st.sampled_from([0, 30, 100, 1e6]))
def test_a_pod_ends_only_as_it_was_told_and_never_with_the_only_record(terms, job, state, idle):
    found, claim = motive(terms, job, state, idle), terms["claim"]
    is_claimed = claim and job <= claim["job"]
    if found == "finished":
        assert is_claimed
        assert claim["down"]
    if found == "unwanted":
        assert 0 < terms["idle_timeout"] <= idle
    if found and is_claimed:
        assert terms["bucket"]
        assert idle > 100 or (job == claim["job"] and state not in ("", *claim["again"]))
    if (
        idle == 1e6
        and terms["bucket"]
        and (terms["idle_timeout"] or (is_claimed and claim["down"]))
    ):
        assert found


def test_the_failure_before_the_last_retry_is_not_the_jobs_end():
    claim, failed = {"job": 1, "attempt": 2, "down": True, "again": []}, {"state": "failed"}
    terms = {"bucket": "gs://b", "claim": claim}
    found = [motive(terms, 1, outcome(claim, attempt, failed), 30) for attempt in (1, 2)]
    assert found == [None, "finished"]
