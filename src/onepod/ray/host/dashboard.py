"""Runs on the head: speaks to Ray's HTTP API on loopback, with the token that `node.py` kept."""

from __future__ import annotations

import contextlib
import http.client
import json
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_POLL_SECONDS = 0.2


class Refused(Exception):
    """Ray answered with an error."""


def state() -> Any:
    return {**json.loads((HERE / "state.json").read_text()), "token": (HERE / "token").read_text()}


def call(method: str, path: str, body: str = "") -> Any:
    known = state()
    connection = http.client.HTTPConnection("127.0.0.1", known["ports"]["dashboard"], timeout=60)
    headers = {"Authorization": f"Bearer {known['token']}", "Content-Type": "application/json"}
    with contextlib.closing(connection):
        connection.request(method, path, body.encode(), headers)
        response = connection.getresponse()
        text = response.read().decode(errors="replace")
    if response.status != 200:
        raise Refused(f"HTTP {response.status}: {text.strip()[-500:]}")
    return json.loads(text)


def survey() -> Any:
    nodes = call("GET", "/api/v0/nodes?detail=1&limit=10000")["data"]["result"]["result"]
    jobs = [job for job in call("GET", "/api/jobs/") if job["submission_id"]]
    return {"nodes": nodes, "jobs": [{**job, "runtime_env": None} for job in jobs]}


def follow(job: str) -> None:
    """Copies the driver's log until the job ends. The API's own stream is for UTF-8 only."""
    path = HERE / "tmp/session_latest/logs" / f"job-driver-{job}.log"
    offset, ended = 0, False
    while not ended:
        time.sleep(_POLL_SECONDS)
        ended = call("GET", f"/api/jobs/{job}")["status"] in _ENDED
        with contextlib.suppress(FileNotFoundError), path.open("rb") as log:
            log.seek(offset)
            while data := log.read(1 << 16):
                offset += sys.stdout.buffer.write(data)
                sys.stdout.flush()


def main(verb: str, *arguments: str) -> None:
    try:
        if verb == "follow":
            follow(*arguments)
        else:
            verbs: dict[str, Any] = {"state": state, "call": call, "survey": survey}
            print(json.dumps(verbs[verb](*arguments)))
    except (OSError, http.client.HTTPException, Refused) as error:
        sys.exit(getattr(error, "strerror", None) or str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
