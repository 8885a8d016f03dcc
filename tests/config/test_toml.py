"""The parser, held to the standard library's answers."""

import json
import sys

import pytest
from hypothesis import given, settings, strategies as st

from onepod.config.toml.parser import parse
from onepod.model.errors import UsageError

tomllib = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")

STRINGS = st.builds(
    lambda quote, parts: quote + "".join(parts) + quote,
    st.sampled_from(['"', "'", '"""', "'''"]),
    st.lists(
        st.sampled_from([*"a é#\"'\n\\", r"\n", r"\\", r"\"", r"\u00e9", "\\ \n "]), max_size=5
    ),
)
KEYS = st.lists(st.sampled_from(["a", "b", '"a"', " 'b' "]), min_size=1, max_size=3).map(".".join)
NUMBERS = st.sampled_from(["0", "-1_000", "3.10", "1e3", "0xff", "0b1", "-inf", "true", "false"])
VALUES = st.recursive(
    STRINGS | NUMBERS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: "[" + ", # c\n".join(items) + "]")
        | st.lists(st.builds("{} = {}".format, KEYS, inner), max_size=2).map(
            lambda pairs: "{" + ", ".join(pairs) + "}"
        )
    ),
    max_leaves=4,
)


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(child) for key, child in node.value.items()}
    return [plain(child) for child in node.value] if isinstance(node.value, list) else node.value


@given(VALUES)
@settings(max_examples=200)
def test_valid_values_are_read_as_tomllib_reads_them(value):
    text = f"key = {value}"
    try:
        expected = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return
    assert json.dumps(plain(parse(text, "f"))) == json.dumps(expected)


@given(
    st.lists(
        st.builds(str.format, st.sampled_from(["[{}]", "[[{}]]", "{} = 1", "{} = {{}}"]), KEYS),
        max_size=5,
    )
)
@settings(max_examples=200)
def test_tables_are_accepted_and_refused_as_tomllib_does(lines):
    text = "\n".join(lines)
    try:
        expected = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        with pytest.raises(UsageError, match="given twice"):
            parse(text, "f")
    else:
        assert plain(parse(text, "f")) == expected


@given(st.text("a1=[]{}\"'\\\n ,.#u-:“", max_size=30))
def test_any_text_is_parsed_or_refused_with_a_line(text):
    message = "f:1"
    try:
        parse("a = " + text, "f")
    except UsageError as error:
        message = error.message
    assert 1 <= int(message.split(":")[1]) <= text.count("\n") + 1


def test_lines_are_counted_through_long_strings_and_lists():
    top = parse('a = """\nx\\\n\n y"""\nb = [\n1, # c\n2,\n]\nc = 1979-05-27 07:32:00Z', "f").value
    assert [top["a"].line, *(item.line for item in top["b"].value), top["c"].line] == [1, 6, 7, 9]


def test_lines_are_counted_through_inline_tables_and_comments():
    top = parse('t = { a.b = 1, # 1\n"#".c = [ # ]\n1 ],\na.d = 1 }', "f").value["t"].value
    found = (top["a"].value["b"], top["#"].value["c"].value[0], top["a"].value["d"])
    assert [node.line for node in found] == [1, 3, 4]


def test_pasted_blanks_and_capital_booleans_are_forgiven_only_outside_strings():
    top = parse('\ufeff[\xa0t]\nTrue\xa0= ["True\xa0", True,\xa0FALSE, 1\xa0] # \xa0', "f")
    assert plain(top) == {"t": {"True": ["True\xa0", True, False, 1]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a = "C:\\True"', "f:1: invalid character"),
        ("a = 1 b = 2", "f:1: unexpected character"),
        ("a = [\n1, # c\nb]", "f:3: this value needs quotes"),
        ("a = [\n1 # c\n# d\n2]", "f:2: a comma or the closing ] is missing"),
        ("a = {b = 1,\n[c]", "f:1: a comma or the closing } is missing"),
        ('\na = """b\nc = 1', "f:2: this string is not closed"),
        ("a = # b", "f:1: a value is missing"),
    ],
)
def test_a_mistake_in_syntax_is_named_on_its_line(text, message):
    with pytest.raises(UsageError, match=message):
        parse(text, "f")


def test_endless_nesting_is_an_error_and_not_a_crash():
    with pytest.raises(UsageError, match="nested too deeply"):
        parse("a = " + "[" * 5000, "f")
