"""What the agent's unit runs: `start` at boot, and `stop` at a shutdown, which waits for it."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time

from onepod.agent import bridge
from onepod.base import disk

_VERDICT_SECONDS, _SUPERVISOR_SECONDS = 3.0, 30.0


def main() -> None:
    folder, version, worker, verb = sys.argv[1:]
    if verb == "start":
        for mark in ("shutdown", "saved"):
            disk.remove(f"{folder}/{mark}")
        bridge.reach(folder, version, int(worker))
        return
    state = subprocess.run(["systemctl", "is-system-running"], capture_output=True).stdout
    if state.strip() in (b"stopping", b""):  # late in a shutdown it may give no answer
        _shut_down(folder, version, int(worker))


def _shut_down(folder: str, version: str, worker: int) -> None:
    """Returns when the jobs have ended, and their files are in the bucket or with a supervisor."""
    from onepod.agent.deletion import policy, unsaved
    from onepod.agent.host import Host
    from onepod.agent.jobs import notice, records
    from onepod.base.polling import polls
    from onepod.base.threads import spawn

    host = Host(worker, folder, version)
    with contextlib.suppress(OSError):
        disk.write_file(f"{folder}/shutdown", b"")
    every = (records.Record(host, key) for key in records.keys(host))
    running = [record for record in every if record.is_running()]
    for record in running:
        spawn(notice.stop_everywhere, host, record)
    for record in running:
        record.follow()
    # With no job and no notice it may be `down` or a reboot, which must not wait for an upload.
    is_doomed = running or notice.current(host) != "shutdown"
    lease = policy.read(host).get("claim")
    if is_doomed and not unsaved.save_all(host) and lease:
        for _ in polls(_SUPERVISOR_SECONDS, most=0.2):
            if os.path.exists(f"{folder}/saved") or not policy.read(host).get("claim"):
                break
        disk.lock(f"{folder}/saving.lock").close()
        time.sleep(1)  # for the last of it to cross the network
    for _ in polls(_VERDICT_SECONDS):  # meanwhile whoever follows a job gets the end of its log
        if all(record.read("verdict") for record in running):
            break
