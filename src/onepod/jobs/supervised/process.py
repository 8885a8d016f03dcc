"""The supervisor's process: takes steps until the job is done, and listens for `cancel`."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
import traceback

from onepod import background
from onepod.base.threads import spawn
from onepod.jobs.supervised.queuer import Queuer
from onepod.jobs.supervised.supervisor import Supervisor
from onepod.model.errors import OnepodError
from onepod.model.realm import Realm
from onepod.store.journal import Journal

_TRIES = 3  # of a first `prepare` that fails in a way that nobody foresaw


def main(realm: Realm, folder: str) -> None:
    journal = Journal(folder)

    def interrupt(*_: object) -> None:
        if journal.state.phase not in ("start", "finish", "done"):  # short, or must be done
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    if not journal.should_cancel():
        spawn(_wait_for_cancel, journal, threading.get_ident())
    faults: list[str] = []  # in a row
    while journal.state.phase != "done":
        with contextlib.suppress(KeyboardInterrupt):
            try:
                _supervise(realm, journal, faults)
            except Exception as error:
                # A fault on this machine says nothing about the job, which runs on.
                with contextlib.suppress(OSError):
                    if repr(error) not in faults:
                        traceback.print_exc()
                faults.append(repr(error))
                background.set_trouble(f"its supervisor is held up on this machine: {error}")
                time.sleep(min(len(faults) / 2, 30))


def _supervise(realm: Realm, journal: Journal, faults: list[str]) -> None:
    background.follow_upgrade()
    journal.reload()  # after an interrupt or a fault, only the disk is to be trusted
    kind = Queuer if journal.order.job.is_queued else Supervisor
    with contextlib.closing(kind(realm, journal)) as supervisor:
        if len(faults) >= _TRIES and (journal.state.phase, journal.state.attempt) == ("prepare", 1):
            supervisor.give_up(
                OnepodError(f"the supervisor failed: {faults[-1]}", f"See {journal.stem}.log")
            )
        while journal.state.phase != "done":
            if not journal.state.is_draining:
                background.set_trouble("")
            supervisor.step()
            faults.clear()
            background.follow_upgrade()


def _wait_for_cancel(journal: Journal, main_thread: int) -> None:
    while not journal.should_cancel():
        time.sleep(0.1)
    signal.pthread_kill(main_thread, signal.SIGINT)
