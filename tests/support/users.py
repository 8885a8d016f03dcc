import os
import shutil

import pytest

from tests.support.cli import User, emulated_user
from tests.support.emulator import running_emulator
from tests.support.laptop import close_laptop


@pytest.fixture
def user(tmp_path):
    """A user with an emulator and no pod."""
    with emulated_user(tmp_path) as someone:
        yield someone
    close_laptop(someone.emulator.realm)  # a link whose folder a test has removed


@pytest.fixture(scope="module")
def _modules_emulator(tmp_path_factory):
    with running_emulator(tmp_path_factory.mktemp("state")) as started:
        yield started


@pytest.fixture
def next_user(_modules_emulator, tmp_path):
    """As `user`, but a module's tests take turns with one emulator. Its buckets are not emptied."""
    emulator = _modules_emulator
    yield User(tmp_path / "project", emulator.env, emulator)
    close_laptop(emulator.realm)
    emulator.reset()
    shutil.rmtree(emulator.realm.folder, ignore_errors=True)


@pytest.fixture
def offline(tmp_path):
    """A user with no emulator running and no credentials."""
    return User(tmp_path / "project", {**os.environ, "ONEPOD_HOME": str(tmp_path / "state")})


@pytest.fixture(scope="module")
def onepod(tmp_path_factory):
    """A user with a v4-32 named pod, which a module's tests share."""
    with emulated_user(tmp_path_factory.mktemp("user")) as someone:
        someone("up", "pod", "--type", "v4-32", "--zone", "us-central2-b")
        yield someone
