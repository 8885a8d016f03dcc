"""A running emulator for tests, and pods on it that real ssh can reach."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from onepod.emulator import control
from onepod.emulator.settings import Settings
from onepod.model.pods import PodSpec
from onepod.model.realm import Realm
from onepod.providers.registry import get_provider
from tests.support.programs import eventually, need

# A type of one host, one of two, and the resources that the second is made of.
_TYPES = {"tpu-api": ("v4-8", "v4-16", 2), "gce": ("tpu7x-8", "tpu7x-16", 5)}
CLOUDS = tuple(_TYPES)


class Emulator:
    def __init__(self, home, provider="tpu-api"):
        self.realm = Realm(str(home), emulated=True)
        self.env = {**os.environ, "ONEPOD_HOME": str(home), "ONEPOD_EMULATE": "1"}
        self.name, self.provider = provider, get_provider(provider, self.realm)
        self.host, self.slice, self.parts = _TYPES[provider]

    def configure(self, **settings):
        control.configure(self.realm, **settings)

    def resources(self):
        return control.resources(self.realm)

    def host_home(self, pod, worker):
        return control.host_home(self.realm, pod, worker)

    def submit(self, name="pod", type="", owner="tester", **fields):
        """Asks for a pod, and returns its place."""
        spec = self.provider.complete(PodSpec(name=name, type=type or self.host, **fields))
        [request] = self.provider.plan(spec, owner)
        self.provider.submit(request)
        return request.place

    def wait(self, place, state="ready"):
        def reached():
            info = self.provider.describe(place)
            return info if info and info.state == state else None

        return eventually(reached)

    def create(self, *arguments, **fields):
        """A ready pod's PodInfo."""
        return self.wait(self.submit(*arguments, **fields))

    def reset(self):
        """No faults, settings or pods, at less cost than a new emulator."""
        control.inject(self.realm, "clear")
        self.configure(**Settings()._asdict())
        place = self.provider.plan(self.provider.complete(PodSpec("any", "v4-8")), "")[0].place
        for resource in self.resources():
            if resource.kind in ("queued-resource", "node"):
                self.provider.delete(place._replace(zone=resource.zone, name=resource.name))
        if self.resources():
            gce = get_provider("gce", self.realm)
            for info in gce.discover(""):
                gce.delete(info.place)


@contextmanager
def running_emulator(home):
    """An emulator in the ONEPOD_HOME given, for fixtures of any scope."""
    started = Emulator(home)
    try:
        control.start(started.realm)
        yield started
    finally:
        control.stop(started.realm)
    log = Path(started.realm.emulator_folder, "emulator.log")
    assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def emulator(tmp_path_factory):
    with running_emulator(tmp_path_factory.mktemp("onepod")) as started:
        yield started


@pytest.fixture(scope="session")
def _shared_emulator(tmp_path_factory, _empty_home):
    home = tmp_path_factory.mktemp("shared") / "a folder with spaces" / ("deep" * 30)
    with running_emulator(home) as started:
        yield started


@pytest.fixture
def cloud(_shared_emulator):
    """An emulator that tests share, emptied after each. Its folder's name is an awkward one."""
    yield _shared_emulator
    _shared_emulator.reset()


@pytest.fixture
def owned(_shared_emulator, monkeypatch):
    """The same, for a test that acts as the owner of its pods and so keeps records of them."""
    monkeypatch.setenv("ONEPOD_OWNER", "tester")
    yield Emulator(_shared_emulator.realm.home)
    _shared_emulator.reset()
    shutil.rmtree(_shared_emulator.realm.folder, ignore_errors=True)


@pytest.fixture
def gce(cloud):
    """The same, with Compute Engine as its provider."""
    return Emulator(cloud.realm.home, "gce")


@pytest.fixture(params=CLOUDS)
def either(cloud, request):
    """The same, with each provider in turn."""
    return Emulator(cloud.realm.home, request.param)


class Key:
    """A new SSH key, and the ssh command that uses it."""

    def __init__(self, path):
        self.path = path
        subprocess.run([need("ssh-keygen"), "-q", "-ted25519", "-N", "", "-f", path], check=True)
        self.public = Path(f"{path}.pub").read_text().strip()

    def command(self, login, *flags):
        """Checks the host's key strictly, if the login gives one."""
        alias = f"worker{login.host.worker}"
        known = Path(f"{self.path}.{alias}.known")
        known.write_text("".join(f"{alias} {key}\n" for key in login.host_keys))
        options = {
            "BatchMode": "yes",
            "IdentitiesOnly": "yes",
            "HostKeyAlias": alias,
            "UserKnownHostsFile": f'"{known}"',
            "StrictHostKeyChecking": "yes" if login.host_keys else "accept-new",
            "LogLevel": "ERROR",
        }
        settings = [f"-o{name}={value}" for name, value in options.items()]
        identity = ["-i", str(self.path), "-l", login.user]
        return [need("ssh"), *flags, *login.options, *settings, *identity, login.destination]

    def run(self, login, line, *flags, input=b""):
        return subprocess.run(
            [*self.command(login, *flags), line], input=input, capture_output=True
        )

    def output(self, login, line):
        done = self.run(login, line)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def opens(self, login):
        return self.run(login, "true").returncode == 0
