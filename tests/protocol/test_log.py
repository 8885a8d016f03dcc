import os

from onepod.protocol import log


def read_all(folder):
    chunks = list(log.read(log.Folder(folder)))
    return sum(chunk.gap for chunk in chunks), [(*chunk.head, chunk.data) for chunk in chunks]


def write(folder, records, **limits):
    vars(files := log.Folder(folder)).update(limits)
    writer = log.HostWriter(files)
    for record in records:
        writer.write(*record)
    writer.close()


def test_streams_keep_their_order_across_files(tmp_path):
    records = [(1 + n % 2, b"line %d\n" % n) for n in range(20)]
    write(tmp_path, records, file_bytes=50)
    assert len(os.listdir(tmp_path)) > 1
    assert read_all(tmp_path) == (0, records)
    assert log.tail(log.Folder(tmp_path), 2, size=3) == b"19\n"


def test_a_reader_is_told_how_much_was_rotated_away(tmp_path):
    write(tmp_path, [(1, b"%05d" % n) for n in range(10)], file_bytes=10, kept=2)
    assert read_all(tmp_path) == (80, [(1, b"00008"), (1, b"00009")])


def test_a_write_larger_than_one_read_comes_back_whole(tmp_path):
    data = bytes(range(256)) * 4000
    write(tmp_path, [(1, data)])
    assert b"".join(piece for _, piece in read_all(tmp_path)[1]) == data


def test_a_record_that_does_not_fit_on_the_disk_is_counted_and_spoils_no_other(
    tmp_path, monkeypatch
):
    def pwrite(descriptor, data, at, real=os.pwrite):
        if at >= 30:
            raise OSError("the disk is full")
        return real(descriptor, data[: 30 - at], at)

    monkeypatch.setattr(os, "pwrite", pwrite)
    writer = log.HostWriter(log.Folder(tmp_path))
    for record in ((1, b"first"), (1, bytes(40)), (2, b"next")):
        writer.write(*record)
    writer.close()
    assert (writer.dropped, read_all(tmp_path)) == (40, (0, [(1, b"first"), (2, b"next")]))


def test_a_torn_record_is_not_shown(tmp_path):
    write(tmp_path, [(1, b"whole"), (2, b"torn")])
    for size in range(18, 9, -1):
        os.truncate(tmp_path / "log.0", size)
        assert read_all(tmp_path) == (0, [(1, b"whole")])
