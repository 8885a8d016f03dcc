"""Outside programs that tests need, and waiting for things to happen."""

import os
import shutil
import time
from pathlib import Path

import pytest

REPO = Path(__file__).parents[2]


def need(program):
    """The path of a program. Without it the test is skipped, and in CI it fails."""
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, REPO.glob(".tools/*/bin"))]
    for folder in reversed(folders):
        if path := shutil.which(program, path=folder):
            return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def eventually(check, seconds=20):
    """The first true value of check()."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value
