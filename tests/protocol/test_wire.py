import pytest
from hypothesis import given, strategies as st

from onepod.protocol import wire

FRAMES = st.builds(
    wire.Frame, st.integers(0, wire.ROUTE), st.integers(-2, 2**31 - 1), st.binary(), st.binary()
)


@given(st.lists(st.tuples(st.integers(0, 2**32 - 1), FRAMES)), st.data())
def test_frames_come_back_however_the_bytes_are_cut(frames, data):
    stream = b"".join(wire.pack(*frame) for frame in frames)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    decoder = wire.Decoder()
    pieces = (stream[a:b] for a, b in zip([0, *cuts], [*cuts, len(stream)], strict=True))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == frames


def test_text_is_not_taken_for_a_frame():
    with pytest.raises(ConnectionError):
        wire.Decoder().feed(b"Welcome to Ubuntu 22.04\n")
