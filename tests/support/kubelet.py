"""Stands in for the JobSet controller, the scheduler, GKE's TPU webhook and the kubelet.

Containers are local processes. Jobs and their failure policies are the real controller's work.
"""

import base64
import contextlib
import copy
import os
import re
import shutil
import ssl
import subprocess
import threading
import time
import traceback
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from onepod.emulator.standins import startup
from tests.support.kubernetes import JOBSETS

SET = "jobset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
NO_ROOM = "0/8 nodes are available: 8 Insufficient google.com/tpu."
FULL = "tpu-v5p-slice"  # the kind of node that this cluster never has free


class Container:
    def __init__(self, argv, env, folder):
        self.lines, self.ended = [], False
        self.process = subprocess.Popen(
            argv,
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process:
            for line in self.process.stdout:
                self.lines.append((_now("%Y-%m-%dT%H:%M:%S.%f000Z"), line))
        self.ended = True


class Kubelet:
    def __init__(self, api, folder, image):
        self.api, self.folder, self.image = api, folder, image
        self.containers, self.errors = {}, []
        self.lines_per_stream = None  # after which a followed log is cut
        self._stop, self._stopping = threading.Event(), set()
        (folder / "site").mkdir()
        shutil.copy(startup.__file__, folder / "site/sitecustomize.py")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Logs)
        self._server.kubelet = self
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*api.certificate)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        api("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        self._metadata = ThreadingHTTPServer(("127.0.0.1", 0), _Metadata)
        for server in (self._server, self._metadata):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        self._loop = threading.Thread(target=self._run, daemon=True)
        self._loop.start()

    def close(self):
        self._stop.set()
        self._loop.join()
        for server in (self._server, self._metadata):
            server.shutdown()
            server.server_close()
        for container in self.containers.values():
            container.process.terminate()

    def preempt(self, pod):
        """As when a spot node shuts down."""
        conditions = [{"type": "DisruptionTarget", "status": "True"}]
        self._report(pod, conditions=conditions)
        self.containers[pod["metadata"]["name"]].process.terminate()

    def _run(self):
        while not self._stop.wait(0.15):
            try:
                jobsets = self.api.items(f"{JOBSETS}/jobsets")
                jobs = self.api.items("/apis/batch/v1/jobs")
                for jobset in jobsets:
                    uid = jobset["metadata"]["uid"]
                    own = [j for j in jobs if j["metadata"]["labels"][SET + "jobset-uid"] == uid]
                    self._reconcile(jobset, own)
                for pod in self.api.items("/api/v1/pods"):
                    self._tend(pod)
            except Exception:
                self.errors.append(traceback.format_exc())

    def _reconcile(self, jobset, jobs):
        status, policy = jobset.get("status", {}), jobset["spec"]["failurePolicy"]
        restarts, replicated = status.get("restarts", 0), jobset["spec"]["replicatedJobs"][0]
        old = [j for j in jobs if int(j["metadata"]["labels"][SET + "restart-attempt"]) < restarts]
        ends = [(job, _ending(job)) for job in jobs]
        reasons = {end["reason"] for _, end in ends if end.get("type") == "Failed"}
        if old or status.get("terminalState"):
            for job in old or [job for job, end in ends if not end]:
                self.api("DELETE", _path(job, "jobs") + "?propagationPolicy=Foreground")
        elif "kueue.x-k8s.io/queue-name" in jobset["metadata"]["labels"]:
            self.api("PATCH", _path(jobset, "jobsets"), {"spec": {"suspend": True}})
        elif reasons:
            rules = (r for r in policy["rules"] if reasons & set(r["onJobFailureReasons"]))
            action = next(rules, {"action": "RestartJobSet"})["action"]
            counted = status.get("restartsCountTowardsMax", 0) + (action == "RestartJobSet")
            if action == "FailJobSet" or counted > policy["maxRestarts"]:
                return self._finish(jobset, "Failed")
            changes = {"restarts": restarts + 1, "restartsCountTowardsMax": counted}
            self.api("PATCH", _path(jobset, "jobsets") + "/status", {"status": changes})
        elif not jobs:
            for job in jobs_of(jobset, restarts):
                path = _path(job, "jobs").rpartition("/")[0] + "?fieldValidation=Strict"
                answer = self.api("POST", path, job)
                assert answer["kind"] == "Job" or answer["code"] == 409, answer
        elif sum(bool(end) for _, end in ends) == replicated["replicas"]:
            self._finish(jobset, "Completed")

    def _finish(self, jobset, state):
        condition = {"type": state, "status": "True", "reason": state, "message": state}
        status = {
            "terminalState": state,
            "restarts": jobset.get("status", {}).get("restarts", 0),
            "conditions": [{**condition, "lastTransitionTime": _now()}],
        }
        answer = self.api("PATCH", _path(jobset, "jobsets") + "/status", {"status": status})
        assert answer["kind"] == "JobSet" or answer["code"] == 404, answer

    def _tend(self, pod):
        meta, path = pod["metadata"], _path(pod, "pods")
        container, is_deleted = self.containers.get(meta["name"]), "deletionTimestamp" in meta
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            if is_deleted:
                self.api("DELETE", path + "?gracePeriodSeconds=0")
        elif container and container.ended:
            code = container.process.returncode
            end = {"exitCode": code if code >= 0 else 128 - code, "finishedAt": _now()}
            self._report(pod, {"terminated": end}, phase="Failed" if code else "Succeeded")
        elif container:
            if is_deleted and meta["name"] not in self._stopping:
                self._stopping.add(meta["name"])
                container.process.terminate()
        elif is_deleted:
            self._report(pod, phase="Failed")
        elif FULL in pod["spec"]["nodeSelector"].values():
            why = {"type": "PodScheduled", "status": "False", "message": NO_ROOM}
            self._report(pod, conditions=[why])
        elif not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": meta["name"]}, "target": {"name": "node"}}
            self.api("POST", path + "/binding", binding)
        else:
            with contextlib.suppress(_NotYet):
                self.containers[meta["name"]] = self._start(pod)
                self._report(pod, {"running": {"startedAt": _now()}}, phase="Running")

    def _report(self, pod, state=None, **status):
        if state:
            blank = {"image": "", "imageID": "", "ready": False, "restartCount": 0}
            status["containerStatuses"] = [{"name": "main", "state": state, **blank}]
        self.api("PATCH", _path(pod, "pods") + "/status", {"status": status})

    def _start(self, pod):
        meta, (spec,) = pod["metadata"], pod["spec"]["containers"]
        home = self.folder / meta["name"]
        (home / "mount").mkdir(parents=True, exist_ok=True)
        volume = next(v for v in pod["spec"]["volumes"] if "projected" in v)
        for source in volume["projected"]["sources"]:
            found = self._fetch(pod, "configmaps", source["configMap"]["name"])
            for name, data in found["binaryData"].items():
                (home / "mount" / name).write_bytes(base64.b64decode(data))
        env = {}
        for entry in spec["env"]:
            source = entry.get("valueFrom", {})
            if ref := source.get("secretKeyRef"):
                data = self._fetch(pod, "secrets", ref["name"])["data"][ref["key"]]
                env[entry["name"]] = base64.b64decode(data).decode()
            elif ref := source.get("fieldRef"):
                field, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", ref["fieldPath"]).groups()
                env[entry["name"]] = meta[field][key]
            else:
                env[entry["name"]] = _expand(entry.get("value", ""), env)
        mount = next(m for m in spec["volumeMounts"] if m["name"] == volume["name"])["mountPath"]
        argv = [word.replace(mount, str(home / "mount")) for word in spec["command"]]
        argv += [_expand(word, env) for word in spec["args"]]
        size = int(env["ONEPOD_NUM_WORKERS"]) // int(env["ONEPOD_NUM_SLICES"])
        given = {
            "HOME": str(home),
            "PATH": f"{self.image}/bin:/usr/bin:/bin",
            "PYTHONPATH": str(self.folder / "site"),
            "TPU_WORKER_ID": meta["annotations"][INDEX],
            "TPU_WORKER_HOSTNAMES": ",".join(["127.0.0.1"] * size),
            "JAX_FORCE_TPU_INIT": "1",
            "JAX_NUM_CPU_DEVICES": "1",
            "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:8482",
            "GCE_METADATA_IP": f"127.0.0.1:{self._metadata.server_port}",
        }
        kept = ("JAX_PLATFORMS", "UV_OFFLINE", "GCE_METADATA_HOST")
        return Container(argv, {name: os.environ[name] for name in kept} | given | env, home)

    def _fetch(self, pod, kind, name):
        found = self.api("GET", f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind}/{name}")
        if found["kind"] == "Status":
            raise _NotYet
        return found


def jobs_of(jobset, restarts=0):
    """The batch/v1 Jobs that the JobSet controller makes."""
    meta = jobset["metadata"]
    for replicated in jobset["spec"]["replicatedJobs"]:
        for index in range(replicated["replicas"]):
            job = {"apiVersion": "batch/v1", "kind": "Job", **copy.deepcopy(replicated["template"])}
            marks = {"jobset-uid": meta["uid"], "job-index": index, "restart-attempt": restarts}
            for part in (job, job["spec"]["template"]):
                part["metadata"]["labels"] |= {SET + key: str(v) for key, v in marks.items()}
            owner = {"apiVersion": jobset["apiVersion"], "kind": "JobSet", "controller": True}
            job["metadata"] |= {
                "name": f"{meta['name']}-{replicated['name']}-{index}",
                "namespace": meta["namespace"],
                "ownerReferences": [owner | {"name": meta["name"], "uid": meta["uid"]}],
            }
            yield job


class _NotYet(Exception):
    """A ConfigMap or Secret is missing, and the container waits for it."""


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        url, kubelet = urlsplit(self.path), self.server.kubelet
        query, container = dict(parse_qsl(url.query)), kubelet.containers[url.path.split("/")[3]]
        self.send_response(200)
        self.end_headers()
        place = max(0, len(container.lines) - int(query.get("tailLines", 10**9)))
        seconds = query.get("sinceTime", "")[:19]  # the API server drops the fraction
        first_new = None
        with contextlib.suppress(OSError):
            while True:
                ended, new = container.ended, container.lines[place:]
                place += len(new)
                for stamp, line in new:
                    if stamp >= seconds:
                        self.wfile.write(f"{stamp} ".encode() * ("timestamps" in query) + line)
                first_new = place if first_new is None else first_new
                is_cut = place - first_new >= (kubelet.lines_per_stream or 10**9)
                if ended or is_cut or "follow" not in query:
                    return
                time.sleep(0.02)

    def log_message(self, *_):
        pass


class _Metadata(_Logs):
    """JAX asks for tpu-env even where variables tell it everything."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def _expand(text, env):
    """Kubernetes' rule for arguments and values."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


def _ending(job):
    conditions = job.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] in ("Complete", "Failed")), {})


def _path(item, kind):
    group = {"jobsets": JOBSETS, "jobs": "/apis/batch/v1", "pods": "/api/v1"}[kind]
    return f"{group}/namespaces/{item['metadata']['namespace']}/{kind}/{item['metadata']['name']}"


def _now(form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.now(timezone.utc).strftime(form)
