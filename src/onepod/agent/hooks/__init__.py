"""What every Python of a job loads as it starts. These files run in the job's own interpreter."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import MutableMapping

from onepod.base import disk

FOLDER = os.path.dirname(__file__)
_PTH = b'import os, sys; sys.path[:0] = filter(None, [os.environ.get("ONEPOD_HOOKS")])\n'


def arrange(
    environment: MutableMapping[str, str], job: str, has_image: bool = False, hooks: str = FOLDER
) -> None:
    """For the job whose record is the folder `job`."""
    environment.update({"ONEPOD_HOOKS": hooks, "ONEPOD_RECORD": job})
    if has_image:  # whose own PYTHONPATH only the container knows
        return
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, (hooks, environment.get("PYTHONPATH")))
    )


def add_to(venv: str) -> None:
    """So that they also load in a command that sets PYTHONPATH anew."""
    for folder in glob.glob(f"{glob.escape(venv)}/lib/*/site-packages"):
        _add(folder)


def add_to_this_python() -> None:
    """The same, for an image's. Under Docker only the user's own folder can be written to."""
    import site

    if not _add(site.getsitepackages()[0]) and site.ENABLE_USER_SITE:
        _add(site.getusersitepackages())


def _add(folder: str) -> bool:
    with contextlib.suppress(OSError):
        if not os.path.exists(path := f"{folder}/onepod-hooks.pth"):
            os.makedirs(folder, exist_ok=True)
            disk.write_file(path, _PTH)
        return True
    return False
