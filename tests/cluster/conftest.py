import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def served(setenv):
    """What a metadata server of the test's own holds, by path below /computeMetadata/v1/."""
    values = {"instance/attributes/tpu-env": ""}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            value = values.get(self.path.removeprefix("/computeMetadata/v1/"))
            allowed = self.headers["Metadata-Flavor"] == "Google"
            self.send_response(403 if not allowed else 404 if value is None else 200)
            self.end_headers()
            self.wfile.write((value or "").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"127.0.0.1:{server.server_port}"
        setenv(GCE_METADATA_HOST=address, GCE_METADATA_IP=address)
        yield values
        server.shutdown()


@pytest.fixture
def attributes(served):
    def set_all(**given):
        for name, value in given.items():
            served[f"instance/attributes/{name.replace('_', '-')}"] = str(value)

    return set_all
