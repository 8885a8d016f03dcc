"""Cloud Storage, served by gcp-storage-emulator. It checks no credentials."""

from __future__ import annotations

import socketserver
import threading
from functools import partial
from pathlib import Path

from gcp_storage_emulator.server import RequestHandler
from gcp_storage_emulator.storage import Storage


class _Server(socketserver.TCPServer):
    request_queue_size = 1024  # it answers one at a time

    def handle_error(self, request: object, client_address: object) -> None:
        """A host that is switched off hangs up in the middle of a request."""


def serve(folder: Path) -> str:
    """Returns its endpoint."""
    handler = partial(RequestHandler, Storage(use_memory_fs=False, data_dir=str(folder)))
    server = _Server(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"
