import io
import json
import math
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from onepod.agent.probes.protobuf import field
from onepod.store.runs import Row
from onepod.suites.metrics.events import checksum, read_events
from onepod.suites.metrics.jsonl import read_jsonl
from onepod.suites.metrics.reading import Reading
from onepod.suites.model import Source
from tests.support.programs import need

WRITERS = """
import sys
import tensorflow as tf
from tensorboard.summary import Writer
from tensorboard.plugins.scalar import metadata

points = [(0, 4.0), (2, 0.9), (1, 1.1)]
with tf.summary.create_file_writer(sys.argv[1] + "/tensorflow").as_default():
    for step, value in points:
        tf.summary.scalar("train/loss", value, step)
    tf.summary.scalar("broken", float("nan"), 0)
    tf.summary.text("model", "résnet", 0)
    tf.summary.histogram("weights", [1.0, 2.0], 0)
    for dtype in ("float64", "int32", "int64", "float16", "bfloat16"):
        about = metadata.create_summary_metadata(None, None).SerializeToString()
        tf.summary.write(dtype, tf.constant(-3, dtype), 0, about)
    tf.summary.flush()

writer = Writer(sys.argv[1] + "/tensorboard")
for step, value in points:
    writer.add_scalar("train/loss", value, step)
writer.close()

with tf.Graph().as_default(), tf.compat.v1.summary.FileWriter(sys.argv[1] + "/v1") as writer:
    for step, value in points:
        entry = tf.compat.v1.Summary.Value(tag="train/loss", simple_value=value)
        writer.add_summary(tf.compat.v1.Summary(value=[entry]), step)
"""


def jsonl(data, secrets=(), **source):
    reading = Reading(Source(**source), secrets)
    read_jsonl(data if isinstance(data, bytes) else data.encode(), "m", reading)
    return reading


def events(data, **source):
    reading = Reading(Source(**source))
    read_events(io.BytesIO(data), "e", reading)
    return reading


def record(data):
    length = len(data).to_bytes(8, "little")
    return length + checksum(length) + data + checksum(data)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The bytes of an event file from each of the real writers."""
    folder = tmp_path_factory.mktemp("events")
    python = Path(need("tf_upgrade_v2")).with_name("python")  # the one that has TensorFlow
    done = subprocess.run([python, "-c", WRITERS, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/*")}


@pytest.mark.parametrize("writer", ["tensorflow", "tensorboard", "v1"])
@pytest.mark.parametrize(("reduce", "value"), [("last", 0.9), ("average", 2), ("median", 1.1)])
def test_scalars_of_the_real_writers_are_reduced(written, writer, reduce, value):
    reading = events(written[writer], reduce=reduce, include=("tr",))
    assert (reading.metrics(), reading.problems) == ({"train/loss": value}, [])


def test_texts_nan_and_every_number_type_are_read(written):
    reading = events(written["tensorflow"], include=(".*",), exclude=("train/",))
    metrics = reading.metrics()
    assert math.isnan(metrics.pop("broken"))
    assert metrics == dict.fromkeys(("float64", "int32", "int64", "float16", "bfloat16"), -3)
    assert reading.dimensions == {"model": "résnet"}
    assert reading.notes() == ["broken was NaN or infinite in 1 of 1 values"]


def test_any_changed_byte_and_a_torn_end_are_reported(written):
    data = written["tensorboard"]
    for at in range(len(data)):
        assert events(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]).problems
    assert events(data[:-3]).problems == ["e: the last record is cut short"]


def test_the_checksum_is_a_masked_crc32c():
    assert checksum(b"123456789") == (0xC78AB0E5).to_bytes(4, "little")  # from 0xE3069283


@given(st.binary())
def test_no_bytes_crash_a_reader(data):
    scalar = field(9, field(1, field(1, b"scalars"))) + field(8, data)
    for reading in (events(data), events(record(data)), jsonl(data)):
        reading.metrics()
    events(record(field(5, field(1, scalar)))).metrics()


@given(
    st.dictionaries(st.text(), st.floats(allow_nan=False), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 2]),
)
def test_json_is_read_however_it_was_saved(values, encoding, newline, indent):
    text = f"\n{json.dumps(values, indent=indent)}\n\n".replace("\n", newline)
    reading = jsonl(text.encode(encoding))
    assert (reading.metrics(), reading.problems) == (values, [])


def test_flat_lines_give_numbers_and_dimensions():
    reading = jsonl('{"loss": 3, "eval": {"top1": "0.5"}}\n{"loss": 1, "model": "a", "ok": true}')
    assert reading.metrics() == {"loss": 1, "eval.top1": 0.5}
    assert (reading.dimensions, reading.rows()) == ({"model": "a", "ok": "true"}, ())


def test_each_of_xlmls_lines_is_kept_as_a_row():
    lines = [{"metrics": {"ms": size * 2}, "dimensions": {"batch": size}} for size in (1, 8)]
    reading = jsonl("\n".join(map(json.dumps, lines)))
    assert reading.metrics() == {"ms": 16}
    assert reading.rows() == (Row({"ms": 2}, {"batch": "1"}), Row({"ms": 16}, {"batch": "8"}))


@pytest.mark.parametrize(
    "value", ["NaN", "-Infinity", "null", '"nan"', '"n/a"', "1e999", "9" * 400]
)
@pytest.mark.parametrize("reduce", ["last", "average", "median"])
def test_a_bad_value_never_leaves_a_good_one_standing(value, reduce):
    reading = jsonl(f'{{"a": 1}}\n{{"a": 1}}\n{{"a": {value}}}', reduce=reduce)
    assert not math.isfinite(reading.metrics()["a"])
    assert reading.notes()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"a": 1}\n{"a": 0.', "m:2: the last line is cut short"),
        ('{"a": 1}\nstep 2\n{"a": 1}', "m:2: this is not a JSON object"),
        ("{'a': 1}", "m:1: this is not a JSON object"),
        ("[" * 100_000, "m:1: this is not a JSON object"),
        ("\n", "m is empty"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_reported_with_its_line(text, problem):
    assert jsonl(text).problems == [problem]


def test_secrets_are_masked_in_names_and_texts():
    reading = jsonl('{"key": "is h\\u0075nter2", "hunter2": 1}', ["hunter2"])
    assert (reading.dimensions, reading.metrics()) == ({"key": "is ***"}, {"***": 1})
