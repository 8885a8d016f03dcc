"""The kernel's process. Its argument is the seconds by which its output may lag."""

from __future__ import annotations

import os
import site
import sys
from importlib.util import find_spec

from onepod.agent import tools
from onepod.agent.kernel.server import Server

_REQUIREMENT = "ipython>=8"


def main() -> None:
    del sys.path[0]  # onepod's own folder
    lag, secrets = float(sys.argv.pop()), os.environ.get("ONEPOD_MASKED", "").split()
    server = Server(record := os.environ["ONEPOD_RECORD"], lag)
    if not find_spec("IPython"):
        _lend_ipython()
    from onepod.agent.kernel.shell import Shell

    sys.path[0] = os.getcwd()  # so that the project's modules are found after a `%cd` too
    Shell.serve(server, record, [os.environ.get(name, "") for name in secrets])


def _lend_ipython() -> None:
    """From a folder of its own, which leaves the project's environment as set-up made it."""
    folder = os.path.expanduser(f"~/.onepod/tools/ipython-{sys.implementation.cache_tag}")
    try:
        if not os.path.isdir(folder):
            tools.install(folder, [_REQUIREMENT, "--python", sys.executable], os.environ)
    except (OSError, tools.Failed) as error:
        sys.exit(f"IPython could not be installed ({error}).\nAdd ipython to pip in [setup].")
    site.addsitedir(folder)
