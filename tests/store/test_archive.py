from contextlib import closing
from unittest.mock import patch

from hypothesis import given, strategies as st

from onepod.store.archive import NOTE, Reader, Record, Writer, _Files, whole_sizes


@patch.multiple(_Files, file_bytes=100, kept=99)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.binary(min_size=1), st.integers(0, 30)), max_size=20)
)
def test_a_writer_killed_in_any_record_knows_where_to_go_on(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("archive")
    reader, read, written, offsets = Reader(str(folder)), [], [], {}
    sizes = {}
    for worker, data, torn in writes:
        with closing(Writer(str(folder))) as writer:
            assert writer.offsets(1) == offsets
            record = Record(1, worker, 1, offsets.get(worker, 0) + len(data), data)
            writer.write(record)
        whole = {path.name: path.stat().st_size for path in folder.iterdir()}
        if 0 < torn <= 21:  # the size of a header
            newest = max(folder.iterdir(), key=lambda path: int(path.suffix[1:]))
            newest.write_bytes(newest.read_bytes()[:-torn])
            whole[newest.name] -= 21 + len(data)
        else:
            written.append(record)
            offsets[worker] = record.offset
        read += [record for record in reader.new_records() if record.stream != NOTE]
        assert (sizes := whole_sizes(str(folder), sizes)) == whole
    assert read == written


def test_notes_and_records_of_any_size_stay_apart_and_in_order(tmp_path):
    note, large = Record(1, 0, NOTE, 0, b"a note"), Record(1, 0, 1, 7, bytes(5 << 20))
    with closing(Writer(str(tmp_path))) as writer:
        for record in (records := [note, note, large, note]):
            writer.write(record)
    assert list(Reader(str(tmp_path)).new_records()) == records


@patch.multiple(_Files, file_bytes=1, kept=2)
def test_old_output_goes_past_the_limit_and_the_reader_says_so(tmp_path):
    with closing(Writer(str(tmp_path))) as writer:
        for number in range(1, 6):
            writer.write(Record(1, 0, 1, number, b"%d" % number))
    note, *rest = Reader(str(tmp_path)).new_records()
    assert (note.stream, [record.data for record in rest]) == (NOTE, [b"4", b"5"])
