import pytest

from onepod.selftest.scrub import Scrubber
from onepod.selftest.shapes import Shapes


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Authorization: Bearer {}", "abc.def"),
        ("the token {} expired", "ya29.a0Af-x_y"),
        ("{{'refresh_token': '{}'}}", "plain"),
        ("key ssh-ed25519 {} ada@box", "AAAAC3Nza"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END", "b3BlbnNz"),
        ("connect to host {} port 22", "34.12.0.7"),
        ("no route to [{}]:8476", "2600:1900:4000::1"),
        ("{} lacks a role", "robot@other.iam.gserviceaccount.com"),
        ("consumer 'project_number:{}'", "123456789012"),
        ("projects/{}/locations/x", "tenant-tp"),
        ("cannot read /home/{}/x", "ada_corp_com"),
        ("via http://ada:{}@proxy:3128", "hunter"),
        ("on {}", "t1v-n-1a2b3c4d-w-0"),
        ("in project {}.", "My-Project"),
        ("{}: Permission denied", "ada"),
    ],
)
def test_an_errors_text_loses_what_is_private(text, secret):
    assert secret not in Scrubber(["my-project", "ada"]).text(text.format(secret))


def test_an_errors_meaning_survives():
    text = "no v5litepod-16 is free in us-central2-b: RESOURCE_EXHAUSTED, adapt steps.py:12"
    assert Scrubber(["ada", ""]).text(text) == text


def test_a_shape_has_the_apis_words_and_none_of_the_users():
    shapes = Shapes()
    url = "https://tpu.example/v2/projects/mine/locations/z/nodes/ada:getGuestAttributes?a=b"
    node = {
        "state": "READY",
        "labels": {"team": "x", "state": "SECRET"},
        "metadata": {"ada": "y"},
        "networkEndpoints": [{"ipAddress": "10.0.0.1", "port": 8470}],
        "byUser": {"ada@corp.example": None},
    }
    shapes.add("POST", url, 200, node)
    shapes.add("POST", url, 200, {"state": "not a word", "tags": []})
    assert shapes.document() == {
        "POST v2/projects/*/locations/*/nodes/*:getGuestAttributes 200": {
            ".byUser.*": "null",
            ".labels.*": "string",
            ".metadata.*": "string",
            ".networkEndpoints[].ipAddress": "string",
            ".networkEndpoints[].port": "number",
            ".state": "READY | string",
            ".tags": "list",
        }
    }
