import os
import re

from hypothesis import given, settings, strategies as st

from onepod.cli.render.live_fold import FoldingLabeller
from onepod.model.pods import Host
from onepod.model.workers import select_workers

COLUMNS, LINES = 12, 6


def shown(writes):
    """The lines that a small terminal has, with its history, once it has obeyed the output."""
    out = []
    size = os.terminal_size((COLUMNS, LINES))
    labeller = FoldingLabeller(lambda _, data: out.append(data), lambda: size)
    for worker, text in writes:
        labeller.write(worker, 1, text.encode())
    labeller.finish()
    rows, top = [], 0
    for piece in re.findall(r"\x1b\[A\x1b\[2K|.*\n", b"".join(out).decode()):
        if piece.endswith("\n"):
            rows += re.findall(rf".{{1,{COLUMNS}}}\n?", piece)
            top = max(top, len(rows) + 1 - LINES)
        else:
            assert len(rows) > top, "the cursor cannot go above the screen"
            rows.pop()
    return "".join(rows).splitlines()


def test_equal_lines_are_shown_once_and_the_odd_one_apart():
    writes = [(worker, "up\nok\n" if worker != 2 else "up\nodd\n") for worker in (1, 0, 2, 3)]
    assert shown(writes) == ["[0-3] up", "[0-1,3] ok", "[2] odd"]


def test_a_line_that_one_host_repeats_is_shown_each_time():
    assert shown([(0, "a\na\n"), (1, "a\n")]) == ["[0-1] a", "[0] a"]


def test_the_greetings_of_all_devices_are_one_line():
    writes = [(n // 2, f"[Gloo] Rank {n} is connected to 3\n") for n in range(4)]
    assert shown(writes) == ["[0-1] [Gloo] Rank * is connected to 3"]


def test_a_line_of_unknown_height_is_not_drawn_over():
    assert shown([(0, "a\n"), (0, "\x07\n"), (1, "a\n")]) == ["[0] a", "[0] \x07", "[1] a"]


@settings(derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 4),
            st.sampled_from(["a\n", "b\n", "a\nb\n", "x" * 8 + "\n", "y" * 30 + "\n", "\n" * 7]),
        )
    )
)
def test_every_host_has_all_its_lines_in_their_order(writes):
    hosts = [Host(worker, 0, "") for worker in range(5)]
    rows = [line[1:].split("] ") for line in shown(writes)]
    for worker in range(5):
        written = "".join(text for who, text in writes if who == worker).splitlines()
        assert [line for label, line in rows if worker in select_workers(label, hosts)] == written
