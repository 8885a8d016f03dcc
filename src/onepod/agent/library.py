"""Gives programs on a host `onepod.cluster` and `onepod env`, with nothing to install.

Set-up puts ~/.onepod/lib/current on the path of the project's environment.
"""

from __future__ import annotations

import contextlib
import os
import shlex

from onepod.base import CODE, disk, python_command


def publish(home: str) -> None:
    link = os.path.join(home, ".onepod", "lib", "current")
    if os.path.realpath(link) == os.path.realpath(CODE):
        return
    program = os.path.join(home, ".onepod", "bin", "onepod")
    script = f'#!/bin/sh\nexec {shlex.join(python_command("onepod.cluster.report"))} "$@"\n'
    with contextlib.suppress(OSError):  # a full disk must not keep the agent from starting
        for path in (link, program):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        disk.write_file(program, os.fsencode(script))
        os.chmod(program, 0o700)
        os.symlink(CODE, f"{link}.{os.getpid()}")
        os.replace(f"{link}.{os.getpid()}", link)
