import os

import pytest
from hypothesis import given, strategies as st

from onepod.config.text import decode_text, read_cached, read_text
from onepod.model.errors import UsageError

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"), [("cp1252", ""), *((e, m) for e in UNICODE for m in ("", "\ufeff"))]
)
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, mark, ending):
    text = "# café €\njax\n"
    (tmp_path / "f").write_bytes((mark + text.replace("\n", ending)).encode(encoding))
    assert read_text(tmp_path / "f") == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"some text here\nand a \0 in it\n", "f:2: this is not text"),
        (b"\x81\x8d", "f:1: this is not text"),
        (b"\xff\xfea\0b", "f:1: this is not text"),
        (b"x" * 101, "larger than 100 bytes"),
    ],
)
def test_what_is_not_a_small_text_file_is_refused(tmp_path, data, message):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_text(tmp_path / "f", limit=100)


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        read_text(tmp_path / "f")
    with pytest.raises(UsageError, match="is a folder"):
        read_text(tmp_path)


@given(st.text(st.characters(exclude_characters="\0\r\x1a\ufeff", codec="utf-8")))
def test_valid_utf_8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode(), "f") == text


def test_a_cached_reading_follows_the_bytes_and_keeps_no_older_version(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEPOD_HOME", str(tmp_path / "home"))
    path, converted = tmp_path / "f", []

    def upper(text):
        converted.append(text)
        return text.upper()

    for text in ("secret", "secret", "public"):
        path.write_text(text)
        os.utime(path, (1, 1))
        assert read_cached(str(path), "f", upper) == text.upper()
    assert converted == ["secret", "public"]
    (entry,) = (tmp_path / "home/parsed").iterdir()
    assert b"secret" not in entry.read_bytes().lower()
    assert [p.stat().st_mode & 0o777 for p in (entry, entry.parent.parent)] == [0o600, 0o700]
    entry.write_bytes(entry.read_bytes().replace(b"PUBLIC", b"BROKEN"))
    assert read_cached(str(path), "f", upper) == "PUBLIC"
