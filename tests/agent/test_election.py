import pytest

from onepod.agent.election import Election


@pytest.mark.parametrize(
    ("worker", "expected", "off", "leads_after"),
    [
        (0, {1: 10}, [], 0),
        (1, {}, [], 3),
        (5, {}, [], 7),
        (1, {0: 10}, [], 13),
        (1, {1: 10, 2: 10}, [], 3),
        (2, {0: 10, 1: 20}, [], 24),
        (1, {0: 10}, [0], 0),
        (2, {0: 10, 1: 5}, [0], 9),
    ],
)
def test_a_host_leads_when_every_lower_one_is_overdue(worker, expected, off, leads_after):
    now = 100
    election = Election(worker, lambda: now)
    for other, seconds in expected.items():
        election.expect(other, seconds)
    for other in off:
        election.give_up(other)
    while not election.is_leader():
        now += 1
    assert now - 100 == leads_after
    election.expect(0, 0)
    assert election.is_leader() == (worker == 0)
