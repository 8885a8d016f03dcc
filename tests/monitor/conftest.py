import pytest

from tests.monitor.fakes import fault
from tests.support.users import offline, onepod, user  # noqa: F401


@pytest.fixture
def pod(onepod):  # noqa: F811
    """The module's v4-32, with no job and no fault left afterwards."""
    yield onepod
    fault(onepod, "clear")
    onepod("cancel", code=None)
