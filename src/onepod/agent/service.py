"""What the agent's unit runs: `start` at boot, and `stop` at a shutdown, which waits for it."""

from __future__ import annotations

import contextlib
import subprocess
import sys

from onepod.agent import bridge
from onepod.base import disk

_VERDICT_SECONDS = 3.0


def main() -> None:
    folder, version, worker, verb = sys.argv[1:]
    if verb == "start":
        disk.remove(f"{folder}/shutdown")
        bridge.reach(folder, version, int(worker))
        return
    state = subprocess.run(["systemctl", "is-system-running"], capture_output=True).stdout
    if state.strip() in (b"stopping", b""):  # late in a shutdown it may give no answer
        _shut_down(folder, version, int(worker))


def _shut_down(folder: str, version: str, worker: int) -> None:
    """Returns when the jobs have ended, and the bucket has what they wrote."""
    from onepod.agent.ending.holdings import ship_jobs
    from onepod.agent.host import Host
    from onepod.agent.jobs import notice, records
    from onepod.base.polling import polls
    from onepod.base.threads import spawn
    from onepod.protocol.request import Failure

    host = Host(worker, folder, version)
    with contextlib.suppress(OSError):
        disk.write_file(f"{folder}/shutdown", b"")
    every = (records.Record(host, key) for key in records.keys(host))
    running = [record for record in every if record.is_running()]
    for record in running:
        spawn(notice.stop_everywhere, host, record)
    for record in running:
        record.follow()
    with contextlib.suppress(Failure):
        ship_jobs(host)
    for _ in polls(_VERDICT_SECONDS):  # meanwhile whoever follows a job gets the end of its log
        if all(record.read("verdict") for record in running):
            break
