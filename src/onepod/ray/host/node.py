"""Runs on a host: `inspect` says whether Ray can start there, and `serve` is its node.

Its own folder is private to the user and to this host, and holds the token and Ray's logs.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
_USUAL_PORTS = {"gcs": 6379, "dashboard": 8265, "client": 10001, "metrics": 0, "autoscaler": 0}
_NEEDED = ("ray", "aiohttp", "aiohttp_cors", "grpc", "opencensus", "prometheus_client")
# Ray's own limits on a start, of 30 to 60 s, end a head that is only busy. The head's stay under
# the 300 s of `ray up`, since Ray says what is wrong when they run out.
_PATIENCE = {
    "RAY_NUM_REDIS_GET_RETRIES": "3600",  # a worker's wait for the head
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "240",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "240",
    "RAY_agent_register_timeout_ms": "240000",
}
_RAY = "import sys; del sys.path[0]; from ray.scripts.scripts import main; main()"


def inspect() -> None:
    """Prints Ray's version, "" if it or its dashboard is missing, and free ports for a head."""
    complete = all(map(importlib.util.find_spec, _NEEDED))
    ports = {}
    with contextlib.ExitStack() as held:
        for name, usual in _USUAL_PORTS.items() if os.environ["ONEPOD_WORKER"] == "0" else ():
            sock = held.enter_context(socket.socket())
            try:
                sock.bind(("", usual))
            except OSError:
                sock.bind(("", 0))
            ports[name] = sock.getsockname()[1]
    version = importlib.metadata.version("ray") if complete else ""
    print(json.dumps({"version": version, "ports": ports}))


def serve() -> int:
    plan = json.loads(os.environ.pop("ONEPOD_RAY_PLAN"))
    (HERE / "token").touch(0o600)
    (HERE / "token").write_text(os.environ.pop("ONEPOD_RAY_TOKEN"))
    digests = {k: hashlib.sha256(os.fsencode(v)).hexdigest() for k, v in os.environ.items()}
    state = {**plan, "job": int(os.environ["ONEPOD_JOB"]), "variables": digests}
    (HERE / "state.part").write_text(json.dumps(state))
    (HERE / "state.part").replace(HERE / "state.json")

    # Ray puts unix sockets in its folder, and their paths hold about 100 bytes.
    shutil.rmtree(HERE / "tmp", ignore_errors=True)
    (HERE / "tmp").mkdir()
    _remove_dead_links()
    short = Path(f"/tmp/onepod-ray-{os.urandom(6).hex()}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    short.symlink_to(HERE / "tmp")
    try:
        flags = _flags(plan["ports"], plan["chips"], short)
        _set_variables(plan["ports"], short)
        code = subprocess.Popen([sys.executable, "-c", _RAY, "start", *flags]).wait()
        return code if code >= 0 else 128 - code
    finally:  # the job's job monitor ends what is left of Ray
        short.unlink()
        (HERE / "token").unlink()


def _remove_dead_links() -> None:
    """A node that was killed leaves its link behind, and its folder goes with the pod."""
    for link in Path("/tmp").glob("onepod-ray-*"):
        with contextlib.suppress(OSError):
            if link.is_symlink() and link.lstat().st_uid == os.getuid() and not link.exists():
                link.unlink()


def _flags(ports: dict[str, int], chips: int, folder: Path) -> list[str]:
    """Ports are left to the system where Ray allows it, since hosts may share a machine."""
    hosts, worker = os.environ["ONEPOD_HOSTS"].split(","), int(os.environ["ONEPOD_WORKER"])
    flags = [
        "--block",
        "--disable-usage-stats",
        "--log-style=record",
        f"--node-ip-address={_own_address(hosts[worker])}",
        f"--node-name=worker-{worker}",
        f"--labels=onepod/worker={worker}",
        f"--temp-dir={folder}",
        "--dashboard-agent-listen-port=0",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    if chips:
        flags.append(f"--resources={json.dumps({'TPU': chips})}")
    if worker:
        _wait_for(hosts[0], ports["gcs"])
        return [*flags, f"--address={_own_address(hosts[0])}:{ports['gcs']}"]
    return [
        *flags,
        "--head",
        f"--port={ports['gcs']}",
        "--include-dashboard=true",
        "--dashboard-host=127.0.0.1",
        f"--dashboard-port={ports['dashboard']}",
        f"--ray-client-server-port={ports['client']}",
    ]


def _own_address(host: str) -> str:
    """Ray swaps 127.0.0.1, and no other loopback address, for the one with a public route."""
    address = socket.gethostbyname(host)
    return "127.0.0.2" if address == "127.0.0.1" else address


def _set_variables(ports: dict[str, int], folder: Path) -> None:
    os.environ.pop("RAY_AUTH_TOKEN", None)  # it would win over the file
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=str(HERE / "token"),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",  # it also reports that reports are off
        RAY_TMPDIR=str(folder),
    )
    for name, value in _PATIENCE.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("DASHBOARD_METRIC_PORT", str(ports["metrics"]))
    os.environ.setdefault("AUTOSCALER_METRIC_PORT", str(ports["autoscaler"]))


def _wait_for(host: str, port: int) -> None:
    """It needs no limit: the job ends if the head fails, and `ray up` has one."""
    while True:
        with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=5):
            return
        time.sleep(0.2)


if __name__ == "__main__":
    sys.exit({"inspect": inspect, "serve": serve}[sys.argv[1]]())
