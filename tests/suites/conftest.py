import os

import pytest

from onepod.model.realm import Realm
from tests.support.cli import User, emulated_user


@pytest.fixture(scope="session")
def _user(tmp_path_factory, _empty_home):
    with emulated_user(tmp_path_factory.mktemp("suites")) as someone:
        yield someone


@pytest.fixture
def user(_user, tmp_path):
    """A new project on an emulator that tests share. No test may leave a pod."""
    emulator = _user.emulator
    yield User(tmp_path / f"project-{os.urandom(4).hex()}", _user.env, emulator)
    left = emulator.resources()
    emulator.reset()
    assert not left


@pytest.fixture
def offline(tmp_path):
    """A user in the emulated realm, with no emulator running and no results."""
    env = {**os.environ, "ONEPOD_HOME": str(tmp_path / "state"), "ONEPOD_EMULATE": "1"}
    return User(tmp_path / "project", env)


@pytest.fixture
def realm(offline):
    return Realm(offline.env["ONEPOD_HOME"], emulated=True)
