import pytest

from onepod.model.accelerators import FAMILIES, Accelerator, parse_accelerator
from onepod.model.errors import UsageError


@pytest.mark.parametrize(
    ("text", "name", "hosts", "chips", "topology"),
    [
        ("v2-8", "v2-8", 1, 4, "2x2"),
        ("v3-2048", "v3-2048", 256, 1024, "32x32"),
        ("v4-32", "v4-32", 4, 16, "2x2x4"),
        ("tpu-v4-512", "v4-512", 64, 256, "4x8x8"),
        (" V5E-16 ", "v5litepod-16", 4, 16, "4x4"),
        ("v5litepod-8", "v5litepod-8", 1, 8, "2x4"),
        ("v5p-12288", "v5p-12288", 1536, 6144, "16x16x24"),
        ("v6e-1", "v6e-1", 1, 1, "1x1"),
        ("v6e_128", "v6e-128", 32, 128, "8x16"),
    ],
)
def test_a_type_gives_its_hosts_chips_and_topology(text, name, hosts, chips, topology):
    kind = parse_accelerator(text)
    assert (kind.name, kind.hosts, kind.chips, kind.topology) == (name, hosts, chips, topology)


def test_every_topology_holds_its_chips():
    for family in FAMILIES.values():
        for chips in family.chip_counts():
            kind = parse_accelerator(Accelerator(family, chips).name)
            product = 1
            for side in kind.topology.split("x"):
                product *= int(side)
            assert product == chips == kind.hosts * kind.chips_per_host


@pytest.mark.parametrize(
    ("text", "nearest"),
    [("v4-33", "v4-32"), ("v6-16", "v6e-16"), ("v5e-15", "v5litepod-16"), ("v432", "v4-32")],
)
def test_an_unknown_type_names_the_nearest(text, nearest):
    with pytest.raises(UsageError, match=f"Did you mean {nearest}"):
        parse_accelerator(text)
