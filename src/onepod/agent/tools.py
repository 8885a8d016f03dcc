"""Installs the packages that onepod itself needs on a host, apart from the project's."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from typing import Mapping, Sequence

from onepod.base import CODE

_INSTALL_SECONDS = 60


class Failed(Exception):
    """Says why."""


def install(folder: str, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
    """Whole or not at all. The arguments are for `uv pip install`."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    if not (uv := shutil.which("uv", path=variables["PATH"])):  # set-up brings none for an image
        uv = os.path.expanduser("~/.onepod/bin/uv")
        getuv = [sys.executable, "-IS", f"{CODE}/onepod/agent/getuv.py", uv]
        run(getuv, variables, _INSTALL_SECONDS)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as draft:
        argv = [uv, "pip", "install", "-q", "--only-binary=:all:", "--target", f"{draft}/new"]
        run([*argv, *arguments], variables, _INSTALL_SECONDS)
        shutil.rmtree(folder, ignore_errors=True)
        os.rename(f"{draft}/new", folder)


def run(argv: list[str], variables: Mapping[str, str], seconds: float) -> str:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=variables,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise Failed(f"no answer in {seconds}s") from error
    except OSError as error:
        raise Failed(f"{argv[0]}: {error.strerror}") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise Failed(said[:300] or f"exit code {done.returncode}")
    return done.stdout.decode(errors="replace")
