"""Takes onepod off a machine that outlives its pod. The user's own files all stay."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import signal

from onepod.agent import logind, mounts, names, unit, volumes
from onepod.agent.host import Host
from onepod.agent.jobs import chips, records
from onepod.base import disk, processes
from onepod.protocol import messages as m, ops
from onepod.protocol.request import Failure, Request

# In ~/.onepod, for all the pods that this machine is a host of.
_SHARED = ("agents", "caches", "envs", "bin", "lib", "staged", "tools", "uv", "incoming")


@ops.LEAVE.handler
def leave(host: Host, request: Request[m.Empty, m.Left]) -> m.Empty:
    """Says {"left": true} and exits, so the caller knows by the broken link that it is gone."""
    disk.remove(f"{host.folder}/queue/book")  # which ends the scheduler
    for record in (records.Record(host, key) for key in records.keys(host)):
        if record.is_running():
            record.follow(record.order({"state": "cancelled"}))
    unit.remove(host)
    mounts.remove_all(host)
    for work in volumes.listed(host):
        with contextlib.suppress(Failure):  # it is in use
            volumes.change(host, work, {}, chips.claim)
    names.remove(host)
    key = host.route["public_key"].strip().encode()
    names.cut(os.path.join(host.home, ".ssh", "authorized_keys"), key + b"\n")
    for folder in glob.glob(os.path.join(glob.escape(host.folder), "sync", "*", "set-aside", "*")):
        kept = os.path.join(host.home, records.OUTPUTS, "set-aside")
        os.makedirs(kept, exist_ok=True)
        shutil.move(folder, kept)
    processes.send_signal(processes.descendants(os.getpid()), signal.SIGHUP)
    pods = os.path.dirname(host.folder)
    # Moved first, or a job's last writes could keep it from ever being empty.
    os.rename(host.folder, moved := f"{pods}.{os.getpid()}")
    shutil.rmtree(moved, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(pods)  # fails while another pod is here
        logind.restore()
        if os.path.realpath(link := f"{host.home}/jax_cache") == os.path.realpath(
            f"{host.caches}/jax"
        ):
            disk.remove(link)  # which a job made for MaxText
        for name in _SHARED:
            shutil.rmtree(os.path.join(os.path.dirname(pods), name), ignore_errors=True)
        os.rmdir(os.path.dirname(pods))
    request.send({"left": True})
    os._exit(0)
