"""The faults that cut hosts off from each other, and from the bucket."""

import pytest
from google.api_core.exceptions import ServiceUnavailable

from onepod.emulator import control
from tests.support.programs import eventually
from tests.support.storage import storage_client
from tests.support.users import user  # noqa: F401


def test_a_partition_and_an_outage_of_the_bucket_last_until_they_are_cleared(user):  # noqa: F811
    realm, client = user.emulator.realm, storage_client(user.emulator)
    user("up", "pod", "--type", "v4-16", "--no-setup")
    user("emulator", "fault", "partition", "pod", "1")
    control.inject(realm, "bucket-outage", 600)
    user("exec", "-w", "0", "--", "true")
    assert user("exec", "-w", "1", "--", "true", code=None).returncode
    with pytest.raises(ServiceUnavailable):
        client.create_bucket("runs", retry=None)
    control.inject(realm, "clear")
    eventually(lambda: not user("exec", "--", "true", code=None).returncode)
    assert client.create_bucket("runs", retry=None).name == "runs"
    assert "cannot read" in user("emulator", "fault", "partition", "pod", "a", code=2).stderr
