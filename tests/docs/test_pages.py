import re
import shlex
from itertools import groupby

from onepod.cli.parsing import parse
from onepod.cli.render.terminal import Terminal
from onepod.model.errors import UsageError
from tests.docs.pages import PAGES, commands, prose


def anchors(page):
    """As GitHub names headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if "://" not in link
    ]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page}: {link}")
    assert links
    assert broken == []


def calls(line):
    """The arguments of each `onepod` in a shell line, also in a pipe or in $(...)."""
    for inner in re.findall(r"\$\((onepod .*?)\)", line):
        yield from calls(inner)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, words in groupby(lexer, lambda word: word in ("|", "||", "&&", ";", ">")):
        program, *arguments = words
        if program == "onepod":
            yield arguments


def test_every_onepod_command_in_a_console_block_parses():
    found = [(page, argv) for page in PAGES for line, _ in commands(page) for argv in calls(line)]
    refused = []
    for page, argv in found:
        try:
            parse(argv, Terminal())
        except UsageError as error:
            refused.append(f"{page}: onepod {shlex.join(argv)}: {error}")
    assert found
    assert refused == []
