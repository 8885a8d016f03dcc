"""Enrolled pods, on the emulator's hosts and on OpenSSH hosts whose python3 is 3.8.

A test module takes the fixtures with: pytest_plugins = ["tests.support.sessions"]
It may import the helpers first, hence PYTEST_DONT_REWRITE.
"""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from onepod.api.pod import Pod
from onepod.hosts.session import new_session
from onepod.link.enrol import enrol, public_keys
from onepod.model.pods import Access, Host, Login, Place, PodInfo
from onepod.model.progress import Progress
from onepod.model.project import Project
from onepod.model.realm import Realm
from tests.support import guard
from tests.support.emulator import running_emulator
from tests.support.programs import eventually, need
from tests.support.sshd import processes_with, sshd_hosts

NAME = "pod"


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


class Rig:
    """A pod with a project of its own, and a look behind the scenes."""

    def __init__(self, realm, info, homes, root, servers=()):
        self.root = root
        root.mkdir(exist_ok=True)
        self.homes = [Path(home) for home in homes]
        self.works = [home / root.name for home in self.homes]
        self.servers = servers  # of SshHost; none on the emulator
        self.session = new_session(realm, info, Project(str(root)), Notes())
        self.notes = self.session.progress.notes
        self.link = self.session.link
        self.workers = self.session.workers
        self.pod = Pod(self.session)

    def with_project(self, root):
        return Rig(self.session.realm, self.session.info, self.homes, root, self.servers)

    def pod_with(self, **fields):
        """The same pod, for a project with other settings."""
        return Pod(self.session._replace(project=self.session.project._replace(**fields)))

    def enrol(self, host_keys=None):
        """For sshd hosts, which get the user's key as a cloud would give it to them."""
        realm = self.session.realm
        keys = host_keys or [server.host_key for server in self.servers]
        logins = []
        for host, server, key in zip(self.session.info.hosts, self.servers, keys, strict=True):
            server.authorize(public_keys(realm, NAME)[0])
            options = ("-F", os.devnull)
            logins.append(Login(host, server.address, server.user, server.port, options, (key,)))
        enrol(realm, NAME, Access(tuple(logins)), self.session.progress)

    def agent_pid(self, worker):
        return self.link.ask("hello", {}, [worker])[worker]["pid"]

    def link_pid(self):
        [pid] = processes_with("cmdline", self.link.folder)
        return pid

    def ssh_pids(self):
        """The link's connections."""
        return children(self.link_pid())

    def touch(self, name):
        """Makes a file in every work folder, which a command there may be waiting for."""
        for work in self.works:
            (work / name).touch()

    def wait_for(self, name):
        eventually(lambda: all((work / name).exists() for work in self.works))


def until(name):
    """A shell line that waits for `Rig.touch(name)`."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


def parent_and_state(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    except OSError:
        return 0, "Z"
    return int(parent), state


def is_alive(pid):
    return parent_and_state(pid)[1] != "Z"


def children(parent):
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return {pid for pid in pids if parent_and_state(pid)[0] == parent and is_alive(pid)}


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, pids)))


@contextmanager
def sshd_rig(folder, count):
    """Not yet enrolled, so that a test can prepare the hosts first."""
    need("sshd")
    with sshd_hosts(folder / "hosts", count, need("python3.8"), guard.SWITCHES) as started:
        servers = started.hosts
        realm = Realm(str(folder / "100% of a home" / ("deep" * 30)), emulated=False)
        hosts = tuple(Host(worker, 0, server.address) for worker, server in enumerate(servers))
        info = PodInfo(Place("hosts", "", "", NAME), "ready", hosts=hosts)
        rig = Rig(realm, info, [server.home for server in servers], folder / "project", servers)
        try:
            yield rig
        finally:
            rig.link.stop()


@pytest.fixture(scope="session")
def _sshd_pod(tmp_path_factory, _empty_home):
    with sshd_rig(tmp_path_factory.mktemp("sshd"), 3) as started:
        started.enrol()
        yield started


@pytest.fixture(scope="session")
def _emulated_pod(tmp_path_factory, _empty_home):
    folder = tmp_path_factory.mktemp("emulated")
    with running_emulator(folder / "home") as emulator:
        realm, info = emulator.realm, emulator.create(NAME, "v4-16")
        homes = [emulator.host_home(NAME, host.worker) for host in info.hosts]
        started = Rig(realm, info, homes, folder / "project")
        try:
            access = emulator.provider.access(info, *public_keys(realm, NAME))
            enrol(realm, NAME, access, Progress())
            yield started
        finally:
            started.link.stop()


def _lend(shared, tmp_path):
    lent = shared.with_project(tmp_path / f"project-{os.urandom(4).hex()}")
    yield lent
    if any(reply.error for reply in lent.link.gather("job.free", {}, lent.workers).values()):
        lent.pod.job().cancel()


@pytest.fixture(params=["emulated", "sshd"])
def rig(request, tmp_path):
    """A pod that tests share, with a new project: 2 emulated hosts, then 3 of sshd."""
    yield from _lend(request.getfixturevalue(f"_{request.param}_pod"), tmp_path)


@pytest.fixture
def ssh_rig(_sshd_pod, tmp_path):
    """The shared pod of 3 sshd hosts alone, for what does not depend on the kind of host."""
    yield from _lend(_sshd_pod, tmp_path)


@pytest.fixture
def new_rig(tmp_path):
    """3 sshd hosts that a test may break. It has to call `enrol`."""
    with sshd_rig(tmp_path, 3) as started:
        yield started
