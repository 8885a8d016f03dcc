"""Reads the Markdown pages."""

import re

from tests.support.programs import REPO

PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md"), *REPO.glob("examples/*/*.md")])
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def prose(page):
    return _BLOCK.sub("", page.read_text())


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall(page.read_text()) if kind == language]


def commands(page):
    """Each command of the console blocks, with the lines of output that are shown under it."""
    for block in blocks(page, "console"):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, *shown = entry.splitlines()
            yield command, shown
