import random

from hypothesis import given, strategies as st

from onepod.agent.queue.placement import Spot, Want, schedule


def chips_of(spot, sizes):
    if spot.worker is None:
        return {(worker, chip) for worker, size in sizes.items() for chip in range(size)}
    return {(spot.worker, chip) for chip in spot.chips}


def a_want(job, dice, hosts, size):
    chips = dice.choice([n for n in (0, 1, 1, 1, 2, 4, 8) if n <= size])
    pinned = chips and dice.random() < 0.3
    return Want(job, chips, [dice.randrange(hosts)] if pinned else None)


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([1, 4, 8]))
def test_no_chip_is_shared_and_no_job_starves_under_an_endless_stream(seed, hosts, size):
    dice, sizes = random.Random(seed), dict.fromkeys(range(hosts), size)
    first = {job: a_want(job, dice, hosts, size) for job in range(12)}
    waiting, running, started, count = dict(first), {}, set(), len(first)
    for tick in range(12 * 6):  # no job runs for over 5 ticks, and each may need the last to end
        for _ in range(2 if len(waiting) < 40 else 0):
            waiting[count] = Want(count, 1)
            count += 1
        running = {job: (spot, end) for job, (spot, end) in running.items() if end > tick}
        taken = [spot for spot, _ in running.values()]
        for job, spot in list(schedule(waiting.values(), sizes, hosts, taken)):
            want = waiting.pop(job)
            assert len(chips_of(spot, sizes)) == (want.chips or hosts * size)
            assert not want.chips or spot.chips[0] % want.chips == 0
            assert want.workers is None or spot.worker in want.workers
            running[job] = spot, tick + dice.randint(1, 5)
            started.add(job)
        used = [chip for spot, _ in running.values() for chip in chips_of(spot, sizes)]
        assert len(used) == len(set(used))
        assert set(used) <= chips_of(Spot(None), sizes)
        assert running
    assert started >= set(first)


def test_small_jobs_fill_one_host_before_the_next_and_use_every_chip():
    spots = [spot for _, spot in schedule((Want(n, 1) for n in range(9)), {0: 4, 1: 4}, 2, [])]
    assert spots == [Spot(worker, (chip,)) for worker in (0, 1) for chip in range(4)]


def test_a_job_that_needs_a_dead_host_holds_no_other_up():
    waiting = [Want(1, 0), Want(2, 1, [1]), Want(3, 4)]
    assert list(schedule(waiting, {0: 4}, 2, [])) == [(3, Spot(0, (0, 1, 2, 3)))]
