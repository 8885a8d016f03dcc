"""Lets a fixture have the machine to itself, while the other pytest workers wait between tests."""

import fcntl
import os
from contextlib import contextmanager


@contextmanager
def turn(tmp_path_factory, alone):
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with open(folder / "machine.lock", "w") as machine:
        # Whoever waits for the machine holds the queue, so that later ones cannot pass.
        with open(folder / "queue.lock", "w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
