"""The fork server, seen from outside."""

from contextlib import suppress
from pathlib import Path

from onepod.base import sockets
from tests.support.programs import eventually
from tests.support.sshd import processes_with


def fork_servers(home):
    """With the workers that they have forked."""
    return processes_with("cmdline", *Path(home, "resident").glob("*.sock"))


def warm_up(home, command):
    """Runs a command until it has left a fork server that listens."""

    def listens():
        for path in Path(home, "resident").glob("*.sock"):
            with suppress(OSError):
                sockets.connect(str(path)).close()
                return True
        command()

    eventually(listens)
