import pytest
from hypothesis import given, strategies as st

from onepod.jobs.kernel.fold import Fold


def folded(outputs, now, ended=()):
    fold = Fold(range(len(outputs)))
    for worker, lines in enumerate(outputs):
        for line in lines:
            fold.add(worker, line, line, due=1)
    for worker in ended:
        fold.end(worker)
    return " ".join("".join(map(str, workers)) + line for workers, line in fold.ready(now))


@pytest.mark.parametrize(
    ("outputs", "now", "ended", "shown"),
    [
        (["ab", "ab", "ab"], 0, (), "012a 012b"),
        (["ab", "a", "ab"], 0, (), "012a"),
        (["ab", "a", "ab"], 0, (1,), "012a 02b"),
        (["ab", "a", "ab"], 1, (), "012a 02b"),
        (["b", "ab", "b"], 0, (), ""),
        (["b", "ab", "b"], 0, (0, 1, 2), "1a 012b"),
        (["ab", "ba"], 1, (), "0a 01b 1a"),
    ],
)
def test_what_is_shown_when(outputs, now, ended, shown):
    assert folded(outputs, now, ended) == shown


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.booleans())))
def test_every_worker_has_its_own_lines_in_its_own_order(steps):
    fold, given_, shown = Fold(range(3)), ["", "", ""], []
    for now, (worker, line, is_looked_at) in enumerate(steps):
        fold.add(worker, line, line, due=now + 3)
        given_[worker] += line
        shown += fold.ready(now) if is_looked_at else ()
    for worker in range(3):
        fold.end(worker)
    shown += fold.ready(0)
    assert ["".join(line for workers, line in shown if w in workers) for w in range(3)] == given_
