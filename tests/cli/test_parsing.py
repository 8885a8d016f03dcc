"""A flag may stand anywhere among a command's other words."""

from types import SimpleNamespace

import pytest

from onepod.cli.parsing import parse
from onepod.model.errors import UsageError


def parsed(line):
    return vars(parse(line.split(), SimpleNamespace()))


@pytest.mark.parametrize(
    ("mixed", "plain"),
    [
        ("pull a -w all b", "pull -w all a b"),
        ("pull a -w all -- -b", "pull -w all -- a -b"),
        ("push a --var x=1 b --var y=2", "push --var x=1 --var y=2 a b"),
        ("forward 80 -w 1 81", "forward -w 1 80 81"),
        ("emulator fault -v stockout -v zone", "emulator -v fault stockout zone"),
        ("ray submit -d python x", "ray -d submit python x"),
    ],
)
def test_a_flag_between_two_words_means_what_it_does_before_them(mixed, plain):
    mixed, plain = parsed(mixed), parsed(plain)
    assert mixed == plain


@pytest.mark.parametrize(("line", "word"), [("pull a -w all b c", "c"), ("run --no x", "--no")])
def test_a_word_too_many_is_named(line, word):
    with pytest.raises(UsageError, match=f"does not take {word}"):
        parsed(line)
