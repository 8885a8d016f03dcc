"""Becomes a pod's supervisor, or hands a job to the one that it has."""

from __future__ import annotations

import os
import signal

from onepod import background
from onepod.base.polling import polls
from onepod.jobs.supervised.handover import Handover
from onepod.model.realm import Realm


def main(realm: Realm, folder: str) -> None:
    """`folder` is a supervised job's. A pod's name stands for its idle_timeout and deadline."""
    pod, lock, job = folder, background.own_lock, None
    if os.path.isabs(folder):
        pod, job = os.path.basename(os.path.dirname(folder)), Handover(folder, lock, {**os.environ})
        os.makedirs(os.path.dirname(stem := realm.supervisor_stem(pod)), exist_ok=True)
        for _ in polls(most=0.2):
            if held := background.try_lock(stem):
                background.sign(lock := held.fileno())
                break
            background.send_signal(stem, signal.SIGCONT)  # in case it has been stopped
            if job.send(stem + ".sock"):
                return
    from onepod.jobs.supervised.supervisor import Supervisor

    Supervisor(realm, pod, lock).serve(job)
