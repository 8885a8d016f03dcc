import random

import pytest
from hypothesis import given, settings, strategies as st

from onepod.hosts.sync.delta import Delta, sign
from onepod.protocol.items import file_digest

OLD = random.Random(0).randbytes(1_000_003)
BLOCK = 32 << 10


def bytes_sent(path, old, new):
    """Also checks that the parts add up to the new file."""
    path.write_bytes(old)
    delta = Delta(str(path), "file", sign(str(path), len(old)))
    path.write_bytes(new)
    parts = list(delta.parts())
    rebuilt = b"".join(p if isinstance(p, bytes) else old[p[2] : p[2] + p[3]] for p in parts)
    assert rebuilt == new
    assert delta.digest() == file_digest(str(path))
    return sum(len(part) for part in parts if isinstance(part, bytes))


@settings(max_examples=50)
@given(
    old=st.sampled_from([0, 1]).map([OLD, bytes(300_000)].__getitem__),
    edits=st.lists(st.tuples(st.integers(0, len(OLD)), *[st.integers(0, 200_000)] * 2), max_size=4),
)
def test_the_parts_add_up_to_the_file_after_any_edits(tmp_path_factory, old, edits):
    new = bytearray(old)
    for at, removed, added in edits:
        new[at : at + removed] = random.Random(at + 1).randbytes(added)
    bytes_sent(tmp_path_factory.getbasetemp() / "delta", old, new)


@pytest.mark.parametrize("at", [0, BLOCK, 123_456, len(OLD)])
@pytest.mark.parametrize(("removed", "added"), [(5, 5), (0, 1), (0, 90_000), (1, 0), (600_000, 0)])
def test_one_edit_costs_itself_and_two_blocks_at_most(tmp_path, at, removed, added):
    new = OLD[:at] + b"x" * added + OLD[at + removed :]
    assert bytes_sent(tmp_path / "file", OLD, new) <= added + 2 * BLOCK
