from contextlib import closing

from hypothesis import given, strategies as st

from onepod.store.archive import NOTE, Reader, Record, Writer


@given(
    st.lists(st.tuples(st.integers(0, 2), st.binary(min_size=1), st.integers(0, 30)), max_size=20)
)
def test_a_writer_killed_in_any_record_knows_where_to_go_on(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("archive")
    reader, read, written, offsets = Reader(str(folder)), [], [], {}
    for worker, data, torn in writes:
        with closing(Writer(str(folder), file_bytes=100, kept=99)) as writer:
            assert writer.offsets(1) == offsets
            record = Record(1, worker, 1, offsets.get(worker, 0) + len(data), data)
            writer.write(record)
        if 0 < torn <= 21:  # the size of a header
            newest = max(folder.iterdir(), key=lambda path: int(path.suffix[1:]))
            newest.write_bytes(newest.read_bytes()[:-torn])
        else:
            written.append(record)
            offsets[worker] = record.offset
        read += [record for record in reader.new_records() if record.stream != NOTE]
    assert read == written


def test_old_output_goes_past_the_limit_and_the_reader_says_so(tmp_path):
    with closing(Writer(str(tmp_path), file_bytes=1, kept=2)) as writer:
        for number in range(1, 6):
            writer.write(Record(1, 0, 1, number, b"%d" % number))
    note, *rest = Reader(str(tmp_path)).new_records()
    assert (note.stream, [record.data for record in rest]) == (NOTE, [b"4", b"5"])
