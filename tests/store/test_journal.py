"""A journal's entries: a change writes its own line, and a reader sees only whole ones."""

import tempfile
from pathlib import Path

from hypothesis import given, settings, strategies as st

from onepod.model.jobs import JobSpec, Point
from onepod.store import journal

ORDER = journal.Order(1, "t", 0, "w", (), False, (), JobSpec("", points=[Point("p", "c")] * 3))
CHANGES = st.dictionaries(st.integers(1, 3), st.fixed_dictionaries({"error": st.text(max_size=3)}))


def opened(folder, **state):
    journal.write(str(folder), ORDER, journal.State(**state))
    return journal.Journal(str(folder))


def test_a_change_writes_its_own_line_and_no_other(tmp_path):
    log = opened(tmp_path)
    before = (tmp_path / "journal.json").stat().st_ino
    log.add({1: {"workers": (0,)}, 2: {"state": "pending"}})
    log.add({1: {"workers": (0,)}, 2: {"state": "running"}})
    assert (tmp_path / "entries").read_text().splitlines()[2:] == ['[2, {"state": "running"}]']
    assert (tmp_path / "journal.json").stat().st_ino == before


def test_entries_of_format_1_hold_until_they_change(tmp_path):
    log = opened(tmp_path, entries={"1": {"state": "succeeded"}, "2": {"state": "running"}})
    log.add({2: {"state": "failed"}})
    log.save(log.state._replace(phase="finish"))
    log.reload()
    assert log.entries == {1: {"state": "succeeded"}, 2: {"state": "failed"}}


@settings(max_examples=50)
@given(st.lists(st.tuples(CHANGES, st.sampled_from(["", "killed", "moved"])), max_size=6))
def test_a_reader_agrees_with_a_writer_that_is_killed_in_mid_line(steps):
    with tempfile.TemporaryDirectory() as folder:
        writer, reader, expected = opened(folder), journal.Journal(folder), {}
        for changes, event in steps:
            writer.add(changes)
            expected |= changes
            if event == "killed":
                with Path(folder, "entries").open("ab") as file:
                    file.write(b'[3, {"err')
                writer = journal.Journal(folder)
            elif event == "moved":
                writer.save(writer.state._replace(attempt=writer.state.attempt + 1))
            reader.reload()
            assert (reader.entries, reader.state.attempt) == (expected, writer.state.attempt)
