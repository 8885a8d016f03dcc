"""What a failed call means: whether to try again, and what to tell the user."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from onepod.providers.cloud import LOG_IN
from onepod.spec.errors import AccessError, CapacityError, CloudError, QuotaError

_RATE = re.compile(r"per (minute|second|\d+ seconds)|rate limit|too many requests", re.I)
_STOCK = re.compile(r"capacity|stock ?out|not have enough resources|resource_pool_exhausted", re.I)
_EXPIRED = re.compile(r"expired|valid.?until", re.I)
_ROLES = {
    "tpu": "roles/tpu.admin",
    "compute": "roles/compute.viewer",
    "oslogin": "roles/compute.osAdminLogin",
}


class Refusal(CloudError):
    """A refusal that a caller may expect, such as NOT_FOUND."""

    status = ""


class Failure(NamedTuple):
    status: str  # gRPC's name for it
    message: str
    reason: str = ""  # from the ErrorInfo detail


class Action(NamedTuple):
    """What was being done, for the message."""

    words: str  # "create llama in us-central2-b"
    project: str
    service: str = "tpu"


def cause(failure: Failure) -> Literal["", "quota", "capacity", "expired"]:
    """Quota, stock and rate limits share a status, so only the words tell them apart."""
    if _rate_limited(failure):
        return ""
    if "quota" in failure.message.lower():
        return "quota"
    if failure.status == "DEADLINE_EXCEEDED" or _EXPIRED.search(failure.message):
        return "expired"
    return "capacity" if _STOCK.search(failure.message) else ""


def is_passing(failure: Failure) -> bool:
    if failure.status == "RESOURCE_EXHAUSTED":
        return cause(failure) == ""
    return _rate_limited(failure) or failure.status in (
        "UNAVAILABLE",
        "INTERNAL",
        "DEADLINE_EXCEEDED",
    )


def explain(failure: Failure, action: Action) -> CloudError:
    project, said = action.project, f"Google says: {failure.message}"
    if failure.status == "UNAUTHENTICATED":
        return expired_credentials(said)
    if failure.status == "PERMISSION_DENIED" and not _rate_limited(failure):
        return _denied(failure, action, said)
    if failure.status == "RESOURCE_EXHAUSTED" and cause(failure) == "quota":
        return QuotaError(
            f"project {project} has too little quota to {action.words}",
            said,
            "Suspended and failed queued resources hold quota too. See them with: "
            f"gcloud compute tpus queued-resources list --project {project} --zone -",
            f"Ask for more at https://console.cloud.google.com/iam-admin/quotas?project={project}",
        )
    if failure.status == "RESOURCE_EXHAUSTED" and cause(failure) == "capacity":
        return CapacityError(
            f"no TPUs are free to {action.words}", said, "Add zones with --zone, or try later."
        )
    advice = "This usually passes. Try again in a few minutes." if is_passing(failure) else ""
    refusal = Refusal(f"could not {action.words}", said, advice)
    refusal.status = failure.status
    return refusal


def expired_credentials(detail: str) -> AccessError:
    return AccessError("the Google Cloud credentials have expired or are not valid", detail, LOG_IN)


def _denied(failure: Failure, action: Action, said: str) -> AccessError:
    project, service = action.project, f"{action.service}.googleapis.com"
    if "quota project" in failure.message or failure.reason == "USER_PROJECT_DENIED":
        fix = f"Run: gcloud auth application-default set-quota-project {project}"
        return AccessError("the credentials have no usable quota project", said, fix)
    if failure.reason == "SERVICE_DISABLED" or "has not been used in project" in failure.message:
        # It may be the credentials' quota project that lacks the API.
        named = re.search(r"in project (\S+)", failure.message)
        project = named[1] if named else project
        return AccessError(
            f"the API {service} is not enabled in project {project}",
            f"Enable it with: gcloud services enable {service} --project {project}",
        )
    if failure.reason == "ACCESS_TOKEN_SCOPE_INSUFFICIENT":
        fix = "Give this VM the cloud-platform scope, or use your own account."
        return AccessError(f"the credentials' scopes do not let onepod {action.words}", fix, LOG_IN)
    role = "roles/iam.serviceAccountUser" if "actAs" in failure.message else _ROLES[action.service]
    return AccessError(
        f"no permission to {action.words}",
        said,
        f"Check that {project} is the right project, and ask its owner for the role {role}.",
    )


def _rate_limited(failure: Failure) -> bool:
    return failure.reason == "RATE_LIMIT_EXCEEDED" or bool(_RATE.search(failure.message))
