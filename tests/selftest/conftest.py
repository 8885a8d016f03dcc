import pytest

from tests.support.cli import emulated_user
from tests.support.digits import lend_jax


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A user with an emulator whose hosts can install JAX."""
    lend_jax(tmp_path / "wheels", monkeypatch)
    with emulated_user(tmp_path) as someone:
        yield someone
