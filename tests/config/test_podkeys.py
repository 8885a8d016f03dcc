import pytest
from hypothesis import given, strategies as st

from onepod.config.podkeys import override
from onepod.model.errors import UsageError
from onepod.model.names import check_pod_name, pod_name_from
from onepod.model.pods import Disk, PodSpec

ZONES = ("us-west4-a", "us-east5-b")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"type": "V5E-16", "spot": None}, {"type": "v5litepod-16"}),
        ({"zone": "US-West4-a, us-east5-b,"}, {"zones": ZONES}),
        ({"zone": None, "zones": [*ZONES, ",".join(ZONES)]}, {"zones": ZONES}),
        ({"label": ["a=1,b=2", "a=3"]}, {"labels": (("a", "3"), ("b", "2"))}),
        ({"labels": {"a": 1}}, {"labels": (("a", "1"),)}),
        ({"disk": ["a", "b:ro"]}, {"disks": (Disk("a"), Disk("b", True))}),
        ({"disks": "source=a,mode=read-only"}, {"disks": (Disk("a", True),)}),
        ({"disks": "projects/x.org:p/disks/a"}, {"disks": (Disk("projects/x.org:p/disks/a"),)}),
        ({"disks": Disk("a", True)}, {"disks": (Disk("a", True),)}),
        ({"timeout": "1h30m", "idle_timeout": 60}, {"timeout": 5400, "idle_timeout": 60}),
        ({"slices": "2", "internal-ips": True}, {"slices": 2, "internal_ips": True}),
    ],
)
def test_flags_are_read_in_every_form(flags, expected):
    assert override(PodSpec(), **flags) == PodSpec(**expected)


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ({"zoen": "x"}, "Did you mean zones?"),
        ({"zone": "us-central2b"}, "Did you mean us-central2-b?"),
        ({"zone": "us-central-2-b"}, "Did you mean us-central2-b?"),
        ({"zone": "us-central2"}, "is a region"),
        ({"zone": ZONES[0], "zones": ZONES}, "given twice"),
        ({"type": "v4-33"}, "Did you mean v4-32?"),
        ({"name": "../My Pod"}, "Did you mean my-pod?"),
        ({"label": "team"}, "KEY=VALUE"),
        ({"label": "Team=ML"}, "Did you mean team=ml?"),
        ({"disk": "a:readonly"}, "Did you mean read-only?"),
        ({"disk": "sorce=a"}, "Did you mean source?"),
        ({"slices": 0}, "from 1 up"),
        ({"provider": "tpu"}, "Did you mean tpu-api?"),
        ({"project": 5}, "expected text"),
        ({"spot": True, "reserved": True}, "both spot and reserved"),
    ],
)
def test_a_bad_flag_says_what_would_be_right(flags, hint):
    with pytest.raises(UsageError) as error:
        override(PodSpec(), **flags)
    assert hint in str(error.value)


def test_flags_beat_the_file_and_labels_add_to_it():
    spec = PodSpec(spot=True, zones=ZONES, labels=(("a", "1"),))
    assert override(spec, reserved=True, zone=ZONES[1], label="b=2") == PodSpec(
        reserved=True, zones=ZONES[1:], labels=(("a", "1"), ("b", "2"))
    )


@given(st.text())
def test_any_text_yields_a_valid_name(text):
    assert check_pod_name(pod_name_from(text))
