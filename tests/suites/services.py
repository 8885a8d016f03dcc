"""Enough of BigQuery's REST API for Google's own client, on loopback."""

import email
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_TYPES = {"STRING": str, "TIMESTAMP": str, "INTEGER": int, "FLOAT": float}


class Google(ThreadingHTTPServer):
    """The only dataset is lab.xlml, in the EU."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tables = defaultdict(list)
        self.jobs = {}
        self.faults = {}  # by table, for its next load: "refuse", "fail" or "lose the reply"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, code=200):
        data = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, code, message):
        self.reply({"error": {"code": code, "message": message}}, code)

    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["bigquery", "v2", "projects", "lab", "datasets", "xlml"]:
                reference = {"projectId": "lab", "datasetId": "xlml"}
                self.reply({"datasetReference": reference, "location": "EU"})
            case ["bigquery", "v2", "projects", "lab", "jobs", id] if query["location"] == "EU":
                self.reply(self.server.jobs[id])
            case _:
                self.refuse(404, "Not found")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + body).get_payload()
        job, lines = (part.get_payload(decode=True) for part in parts)
        job = json.loads(job)
        id, load = job["jobReference"]["jobId"], job["configuration"]["load"]
        table = load["destinationTable"]["tableId"]
        if id in self.server.jobs:
            return self.refuse(409, f"Already Exists: Job {id}")
        fault = self.server.faults.pop(table, "")
        if fault == "refuse":
            return self.refuse(403, "Access Denied")
        self.server.jobs[id] = job
        job["status"] = {"state": "DONE"}
        if fault == "fail":
            job["status"]["errorResult"] = {"reason": "invalid", "message": "The load failed"}
        else:
            rows = [json.loads(line) for line in lines.splitlines()]
            types = {field["name"]: _TYPES[field["type"]] for field in load["schema"]["fields"]}
            assert load["writeDisposition"] == "WRITE_APPEND"
            assert all({key: type(value) for key, value in row.items()} == types for row in rows)
            self.server.tables[table] += rows
        if fault != "lose the reply":
            self.reply(job)


@contextmanager
def serving():
    with Google() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
