import itertools
import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support.cli import User
from tests.support.kubelet import Kubelet
from tests.support.kubernetes import control_plane
from tests.support.programs import need

_numbers = itertools.count()


class Tenant(User):
    """A user with a namespace of their own."""

    namespace = "default"

    def configure(self, type="v4-16", pod="", gke="", rest=""):
        self.write(
            "onepod.toml",
            f'[pod]\nname = "pod"\nprovider = "gke"\ntype = "{type}"\n{pod}\n'
            f'[gke]\nimage = "python:3.12"\nnamespace = "{self.namespace}"\n{gke}\n{rest}\n',
        )


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control")) as plane:
        yield plane


@pytest.fixture(scope="package")
def kubelet(api, tmp_path_factory):
    # The image: a Python with uv that borrows the tests' packages, but has no onepod.
    image = tmp_path_factory.mktemp("image")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", image], check=True)
    (next(image.glob("lib/*/site-packages")) / "a.pth").write_text(sysconfig.get_path("purelib"))
    (image / "bin/uv").symlink_to(need("uv"))
    standin = Kubelet(api, tmp_path_factory.mktemp("node"), image)
    yield standin
    standin.close()


@pytest.fixture
def offline(tmp_path):
    """A user with no kubeconfig."""
    path = f"{os.path.dirname(need('kubectl'))}:{os.environ['PATH']}"
    env = {**os.environ, "ONEPOD_HOME": str(tmp_path / "state"), "ONEPOD_OWNER": "me", "PATH": path}
    someone = Tenant(tmp_path / "project", env)
    someone.configure()
    return someone


@pytest.fixture
def user(offline, api, kubelet):
    offline.env["KUBECONFIG"] = str(api.kubeconfig)
    offline.namespace = f"team-{next(_numbers)}"
    api("POST", "/api/v1/namespaces", {"metadata": {"name": offline.namespace}})
    offline.configure()
    yield offline
    errors, kubelet.errors = kubelet.errors, []
    assert not errors, errors[0]
