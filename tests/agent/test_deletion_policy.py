from hypothesis import given, strategies as st

from onepod.agent.deletion.policy import outcome, reason

STATES = ["", "succeeded", "failed", "lost", "cancelled"]
LEASES = st.fixed_dictionaries(
    {
        "job": st.integers(1, 3),
        "down": st.booleans(),
        "again": st.lists(st.sampled_from(["lost", "failed"])),
    }
)
POLICY = st.fixed_dictionaries(
    {
        "bucket": st.sampled_from(["", "gs://b"]),
        "idle_timeout": st.sampled_from([0, 60, 3600]),
        "claim": st.none() | LEASES,
    }
)


@given(POLICY, st.integers(0, 4), st.sampled_from(STATES), st.sampled_from([0, 30, 100, 1e6]))
def test_a_pod_ends_only_as_it_was_told_and_never_with_the_only_record(policy, job, state, idle):
    found, lease = reason(policy, job, state, idle), policy["claim"]
    is_leased = lease and job <= lease["job"]
    if found == "finished":
        assert is_leased
        assert lease["down"]
    if found == "unwanted":
        assert 0 < policy["idle_timeout"] <= idle
    if found and is_leased:
        assert policy["bucket"]
        assert idle > 100 or (job == lease["job"] and state not in ("", *lease["again"]))
    if (
        idle == 1e6
        and policy["bucket"]
        and (policy["idle_timeout"] or (is_leased and lease["down"]))
    ):
        assert found


def test_the_failure_before_the_last_retry_is_not_the_jobs_end():
    lease, failed = {"job": 1, "attempt": 2, "down": True, "again": []}, {"state": "failed"}
    policy = {"bucket": "gs://b", "claim": lease}
    found = [reason(policy, 1, outcome(lease, attempt, failed), 30) for attempt in (1, 2)]
    assert found == [None, "finished"]
