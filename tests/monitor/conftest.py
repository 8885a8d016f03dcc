import pytest

from tests.cli.conftest import offline, onepod, user  # noqa: F401
from tests.monitor.fakes import fault


@pytest.fixture
def pod(onepod):  # noqa: F811
    """The module's v4-32, with no job and no fault left afterwards."""
    yield onepod
    fault(onepod, "clear")
    onepod("cancel", code=None)
