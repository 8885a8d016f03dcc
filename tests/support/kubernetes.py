"""A real control plane on loopback: etcd, kube-apiserver, the Job controller and the collector."""

import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.programs import eventually, need

JOBSETS = "/apis/jobset.x-k8s.io/v1alpha2"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_PERMISSIVE_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "jobsets.jobset.x-k8s.io"},
    "spec": {
        "group": "jobset.x-k8s.io",
        "names": {"kind": "JobSet", "plural": "jobsets"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1alpha2",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": _ANYTHING},
            }
        ],
    },
}


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.port, self.token = Path(folder), _free_port(), secrets.token_hex(16)
        self.kubeconfig = self.folder / "kubeconfig"
        self.certificate = [self.folder / f"certs/apiserver.{end}" for end in ("crt", "key")]
        self._tls = None

    def __call__(self, method, path, body=None):
        """The answer, which is a Status if the request was refused."""
        self._tls = self._tls or ssl.create_default_context(cafile=self.certificate[0])
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": form}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls)
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            return json.loads(connection.getresponse().read())
        finally:
            connection.close()

    def items(self, path):
        return self("GET", path)["items"]

    def kubectl(self, *words, input=None):
        argv = [need("kubectl"), f"--kubeconfig={self.kubeconfig}", *words]
        done = subprocess.run(argv, input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serves(self, path):
        try:
            return self("GET", path)["kind"] != "Status"
        except (OSError, ValueError):
            return False

    def write_kubeconfig(self):
        """The token comes from an exec plugin, as it does on GKE."""
        version = "client.authentication.k8s.io/v1beta1"
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": self.token}}
        plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(answer)]}
        missing = {"apiVersion": version, "command": "no-such-auth-plugin"}
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.certificate[0]),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [
                {"name": "me", "user": {"exec": plugin}},
                {"name": "nobody", "user": {"exec": missing}},
            ],
            "contexts": [
                {"name": "lab", "context": {"cluster": "lab", "user": "me"}},
                {"name": "no-plugin", "context": {"cluster": "lab", "user": "nobody"}},
            ],
        }
        self.kubeconfig.write_text(json.dumps(config))


@contextmanager
def control_plane(folder):
    api, etcd = ControlPlane(folder), f"http://127.0.0.1:{_free_port()}"
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "key").write_bytes(key)
    (folder / "tokens").write_text(f"{api.token},me,me,system:masters\n")
    api.write_kubeconfig()
    with ExitStack() as stack:

        def start(program, flags):
            argv = [need(program), *flags.split()]
            if sys.platform == "linux":  # so that a test run that is killed leaves no server
                argv = ["setpriv", "--pdeathsig=KILL", *argv]
            log = stack.enter_context(open(folder / f"{program}.log", "wb"))
            process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        peer = f"http://127.0.0.1:{_free_port()}"
        start(
            "etcd",
            f"--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} "
            f"--advertise-client-urls={etcd} --listen-peer-urls={peer} "
            f"--initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={api.port} --cert-dir=certs --token-auth-file=tokens "
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 "
            "--service-account-key-file=key --service-account-signing-key-file=key "
            "--service-account-issuer=https://localhost --allow-privileged "
            "--disable-admission-plugins=ServiceAccount "
            "--kubelet-preferred-address-types=InternalIP",
        )
        default = "/api/v1/namespaces/default"
        eventually(lambda: server.poll() is not None or api.serves(default), 120)
        assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
        if real := os.environ.get("ONEPOD_TEST_JOBSET_CRD"):
            api.kubectl("create", "-f", real)
        else:
            api("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _PERMISSIVE_CRD)
        # The collector looks for new kinds only every 30 s, so it must find this one at its start.
        eventually(lambda: "jobsets" in api.kubectl("api-resources", "--output=name"), 60)
        start(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig --controllers=job,garbagecollector --secure-port=0 "
            "--leader-elect=false --kube-api-qps=200 --kube-api-burst=200",
        )
        yield api


def _free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]
