import pytest

from onepod.config.text import read_text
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
        (b"\xff\xfea\0b", "f:1: this is not valid UTF-16"),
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
