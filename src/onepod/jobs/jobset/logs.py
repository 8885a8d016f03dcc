"""Reads the logs of a job's containers, and the files that came back in them."""

from __future__ import annotations

import base64
import contextlib
import io
import queue
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator

from onepod.jobs.jobset import states
from onepod.jobs.jobset.launcher import CRASHED, KEPT
from onepod.model.errors import AccessError, OnepodError
from onepod.model.jobs import OnOutput
from onepod.protocol.verdict import own_output
from onepod.protocol.wire import Json
from onepod.providers.gke.kube import Absent, Kube
from onepod.providers.gke.names import CONTAINER

_LAST_SECONDS = 45.0  # a little more than Kubernetes gives a container to stop


def read(cluster: Kube, pod: Json, **query: str) -> Iterator[bytes]:
    if states.has_log(pod):
        with contextlib.suppress(Absent):
            yield from cluster.log(pod["metadata"]["name"], container=CONTAINER, **query)


def printed(lines: Iterable[bytes]) -> Iterator[bytes]:
    return (line for line in lines if not line.startswith(KEPT))


def last_output(lines: Iterable[bytes]) -> str:
    tail, crashed, _ = b"".join(list(printed(lines))[-100:]).partition(CRASHED)
    return own_output(tail, bool(crashed)).decode(errors="replace")


def kept_files(lines: Iterable[bytes]) -> dict[str, bytes]:
    text = b"".join(line[len(KEPT) :] for line in lines if line.startswith(KEPT))
    if not text:
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (ValueError, zipfile.BadZipFile):
        raise OnepodError(
            "the kept files are not whole in the container's log",
            "The node has started a new log, or the job is just ending. Prefer a bucket.",
        ) from None


class Follower:
    """A thread for each container's log. Output is passed on in the caller's thread."""

    def __init__(self, cluster: Kube, on_output: OnOutput) -> None:
        self._cluster, self._on_output = cluster, on_output
        self._lines: queue.Queue[tuple[int, bytes] | OnepodError] = queue.Queue(1000)
        self._threads: dict[str, threading.Thread] = {}
        self._closed = threading.Event()

    def add(self, worker: int, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if uid not in self._threads and states.has_log(pod):
            self._threads[uid] = threading.Thread(None, self._follow, None, (worker, pod))
            self._threads[uid].daemon = True
            self._threads[uid].start()

    def show(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                item = self._lines.get(timeout=left)
                if isinstance(item, OnepodError):
                    raise item
                self._on_output(item[0], 1, item[1])

    def finish(self) -> None:
        """Until every log has ended, or stays silent."""
        quiet_since = time.monotonic()
        while any(t.is_alive() for t in self._threads.values()) or not self._lines.empty():
            if not self._lines.empty():
                quiet_since = time.monotonic()
            elif time.monotonic() - quiet_since > _LAST_SECONDS:
                return
            self.show(0.05)

    def close(self) -> None:
        self._closed.set()

    def _follow(self, worker: int, pod: Json) -> None:
        """Streams break. Each line has a time, so the next stream can begin where this ended."""
        last, seen = b"", 0  # the time of the last line, and how many lines have had it
        while not self._closed.is_set():
            since = {"sinceTime": last.decode()} if last else {}
            repeats = seen if last else -1
            try:
                for line in read(self._cluster, pod, follow="true", timestamps="true", **since):
                    stamp, _, text = line.partition(b" ")
                    if repeats >= 0 and (stamp < last or (stamp == last and repeats)):
                        repeats -= stamp == last
                        continue
                    last, seen, repeats = stamp, (seen if stamp == last else 0) + 1, -1
                    if not text.startswith(KEPT) and not self._put((worker, text)):
                        return
                if states.has_ended(pod):  # it had before this stream began, so that was all
                    return
                now = self._cluster.get("pods", pod["metadata"]["name"])
                if now is None:
                    return
                pod = now
            except AccessError as error:
                self._put(error)
                return
            except OnepodError:
                if states.has_ended(pod):  # its node has gone, and the log with it
                    return
                with contextlib.suppress(OnepodError):
                    if (now := self._cluster.get("pods", pod["metadata"]["name"])) is None:
                        return
                    pod = now
            self._closed.wait(0 if states.has_ended(pod) else 0.3)

    def _put(self, item: tuple[int, bytes] | OnepodError) -> bool:
        while not self._closed.is_set():
            with contextlib.suppress(queue.Full):
                self._lines.put(item, timeout=1)
                return True
        return False
