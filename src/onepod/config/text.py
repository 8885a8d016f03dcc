"""Text files as people save them: any Unicode encoding or Windows-1252, and any line ending."""

from __future__ import annotations

import os

from onepod.model.errors import UsageError

MAX_BYTES = 8 << 20

# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = (
    (b"\xff\xfe\0\0", "utf-32-le"),
    (b"\0\0\xfe\xff", "utf-32-be"),
    (b"\xff\xfe", "utf-16-le"),
    (b"\xfe\xff", "utf-16-be"),
)
_RESAVE = "Save it as plain text in UTF-8."


def read_text(path: str | os.PathLike[str], limit: int = MAX_BYTES, *, name: str = "") -> str:
    """A file's text, with \\n line ends and no byte-order mark. Errors call the file `name`."""
    name = name or os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        hint = "It is a link to nothing." if os.path.islink(path) else "Check the path."
        raise UsageError(f"{name} does not exist", hint) from None
    except IsADirectoryError:
        raise UsageError(f"{name} is a folder", "A text file is needed here.") from None
    except OSError as error:
        raise UsageError(
            f"cannot read {name}: {error.strerror}", "Check the path and its permissions."
        ) from None
    if len(data) > limit:
        raise UsageError(
            f"{name} is larger than {limit:,} bytes", "Check that it is the right file."
        )
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    """What read_text does to a file's bytes."""
    wide = wide_encoding(data)
    try:
        text = data.decode(wide or "utf-8")
    except UnicodeDecodeError as error:
        if wide:
            line = data[: error.start].decode(wide, "replace").count("\n") + 1
            raise UsageError(f"{name}:{line}: this is not valid {wide.upper()}", _RESAVE) from None
        # The five bytes that Windows-1252 lacks become NUL, which is refused below.
        text = (
            data.removeprefix(b"\xef\xbb\xbf").decode("cp1252", "replace").replace("\ufffd", "\0")
        )
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{name}:{line}: this is not text in a known encoding", _RESAVE)
    return text


def wide_encoding(data: bytes) -> str:
    """The UTF-16 or UTF-32 codec that the data is in, or "" if it is in neither."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" not in data:
        return ""
    # Without a mark, the zero bytes of ASCII characters show the width and the order.
    sample = data[:4096]
    a, b, c, d = (sample[start::4].count(0) for start in range(4))
    units = len(sample) / 4
    if d == units and c > units / 2:
        return "utf-32-le"
    if a == units and b > units / 2:
        return "utf-32-be"
    if max(a + c, b + d) < units / 2:
        return ""
    return "utf-16-le" if b + d > a + c else "utf-16-be"
