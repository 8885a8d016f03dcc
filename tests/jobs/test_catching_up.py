"""A supervisor's log takes a queued job's output from its hosts and from the bucket in turn."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given, strategies as st

from onepod.jobs.bucket.backend import _Objects
from onepod.jobs.gang import queued
from onepod.jobs.supervised import from_bucket
from onepod.jobs.supervised.queued_row import QueuedRow
from onepod.protocol import log
from onepod.store import archive

LINES = [b"line %d\n" % number for number in range(6)]
REACHED = st.tuples(*[st.integers(0, len(LINES))] * 2)  # how many lines each worker gives


def from_hosts(folder, writer, reached):
    def read_run(session, job, run, keep, workers, seen, goes_on):
        for worker in workers:
            for line in LINES[seen.get(worker, 0) : reached[worker]]:
                seen[worker] = seen.get(worker, 0) + 1
                keep(worker, 1, line)

    journal, order = SimpleNamespace(folder=folder), SimpleNamespace(id=1)
    row = SimpleNamespace(order=order, _journal=journal, _archive=writer, _write=writer.write)
    with patch.object(queued, "read_run", read_run):
        QueuedRow._fetch(row, None, {"id": 1}, (1, [0, 1]), False)


def from_the_bucket(folder, writer, reached):
    def pieces(attempt, worker):
        return _Objects([""], lambda _: log.pack([1], b"".join(LINES[: reached[worker]])))

    job = SimpleNamespace(hosts=[SimpleNamespace(worker=n) for n in (0, 1)], pieces=pieces)
    from_bucket.copy_log(job, 1, 1, archive.only_new(folder, writer.write))


@example([(from_hosts, (1, 3)), (from_the_bucket, (4, 2)), (from_hosts, (2, 4))])
@given(st.lists(st.tuples(st.sampled_from([from_hosts, from_the_bucket]), REACHED), max_size=5))
def test_no_line_is_lost_or_doubled(tmp_path_factory, turns):
    folder = str(tmp_path_factory.mktemp("log"))
    for fetch, reached in [*turns, (from_hosts, (len(LINES),) * 2)]:
        with closing(archive.Writer(folder)) as writer:
            writer.write(archive.Record(1, 0, archive.NOTE, 0, b"a note"))
            fetch(folder, writer, reached)
    records = [r for r in archive.Reader(folder).new_records() if r.stream != archive.NOTE]
    for worker in (0, 1):
        assert b"".join(r.data for r in records if r.worker == worker) == b"".join(LINES)
