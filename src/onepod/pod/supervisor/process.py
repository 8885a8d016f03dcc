"""The supervisor's process: takes steps until the job is done, and listens for `cancel`."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
import traceback

from onepod.agent.threads import spawn
from onepod.pod.supervisor.journal import Journal
from onepod.pod.supervisor.steps import Supervisor
from onepod.spec.realm import Realm


def main(realm: Realm, folder: str) -> None:
    journal = Journal(folder)

    def interrupt(*_: object) -> None:
        if journal.phase not in ("start", "finish", "done"):  # those are short, or must be done
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    if not journal.should_cancel():
        spawn(_wait_for_cancel, journal, threading.get_ident())
    while journal.phase != "done":
        with contextlib.suppress(KeyboardInterrupt):
            _supervise(realm, journal)


def _supervise(realm: Realm, journal: Journal) -> None:
    journal.reload()  # after an interrupt, only the disk is to be trusted
    with contextlib.closing(Supervisor(realm, journal)) as supervisor:
        try:
            while journal.phase != "done":
                supervisor.step()
        except Exception as error:  # whatever it was, a pod must not be left billing
            if journal.phase == "finish":
                raise
            traceback.print_exc()
            supervisor.give_up(f"the supervisor failed: {error!r}; see {journal.stem}.log")


def _wait_for_cancel(journal: Journal, main_thread: int) -> None:
    while not journal.should_cancel():
        time.sleep(0.1)
    signal.pthread_kill(main_thread, signal.SIGINT)
