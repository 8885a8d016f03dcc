from hypothesis import given, strategies as st

from onepod.cli.render.output import LONGEST_LINE, Labeller


def shown(*writes):
    out = []
    labeller = Labeller(True, lambda _, data: out.append(data))
    for worker, data in writes:
        labeller.write(worker, 1, data)
    live = b"".join(out)
    labeller.finish()
    return live, b"".join(out)


pieces = st.lists(st.sampled_from([b"a", b"\xff", b"\n", b"b\r\n"]), min_size=1).map(b"".join)


@given(st.lists(st.tuples(st.integers(0, 2), pieces)))
def test_lines_are_never_mixed_however_they_are_cut(writes):
    lines = shown(*writes)[1].split(b"\n")[:-1]
    for worker in range(3):
        sent = b"".join(data for who, data in writes if who == worker)
        got = b"".join(line[4:] + b"\n" for line in lines if line.startswith(b"[%d] " % worker))
        assert got == (sent if sent.endswith(b"\n") or not sent else sent + b"\n")


def test_a_progress_bar_shows_before_its_line_ends():
    assert shown((0, b"\r10%"), (0, b"\r20%"))[0] == b"\r[0] 10%\r[0] 20%"
    assert shown((0, b"10%\r"), (0, b"20%\r"), (0, b"\n"))[0] == b"[0] 10%\r[0] 20%\r\n"


def test_another_line_does_not_land_inside_a_progress_bar():
    assert shown((0, b"\r10%"), (1, b"hi\n"), (0, b"\n"))[1] == b"\r[0] 10%\n[1] hi\n"


def test_an_endless_line_is_not_held():
    assert len(shown((0, b"x" * (LONGEST_LINE + 1)))[0]) > LONGEST_LINE
