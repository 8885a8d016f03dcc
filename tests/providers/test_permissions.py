"""Asking whether an account may create a pod, before it has to."""

import pytest

from onepod.model.errors import AccessError
from onepod.model.pods import PodSpec
from onepod.providers.google.permissions import check_may_create


def requests(cloud):
    return cloud.provider.plan(cloud.provider.complete(PodSpec("pod", cloud.slice)), "tester")


# Assumes: `testIamPermissions` on the project and on the service account tells whether a pod can be
# created. Source: discovery documents of Resource Manager and IAM.
@pytest.mark.parametrize("denied", ["*.create", "*.actAs"])
def test_the_check_names_what_the_cloud_would_refuse(either, denied):
    assert check_may_create(either.realm, requests(either), "") == []
    either.configure(denied=[denied])
    with pytest.raises(AccessError) as refused:
        either.submit(type=either.slice)
    permission = str(refused.value).split("'")[1]
    with pytest.raises(AccessError, match=f"lacks .*{permission}.*\n.* give it roles/"):
        check_may_create(either.realm, requests(either), "")


def test_a_right_that_cannot_be_asked_about_is_a_warning(cloud):
    cloud.configure(denied=["iam.permissions.test"])
    warnings = check_may_create(cloud.realm, requests(cloud), "robot@example.com")
    assert ["unchecked" in warning for warning in warnings] == [True, True]
