"""What is decided before Ray starts, and what happens when it cannot."""

import pytest

from onepod.model.errors import SetupError
from onepod.model.pods import Host
from onepod.ray import install, tpu
from tests.support.cli import emulated_user


def test_one_slice_has_the_pods_name_and_its_own_chip_count():
    chips = tpu.describe("pod", "v5e-8", [Host(0, 0, "a")])
    assert chips.per_host == 8
    assert chips.variables["TPU_NAME"] == ["pod"]
    assert chips.variables["TPU_ACCELERATOR_TYPE"] == ["v5litepod-8"]


def test_worker_ids_count_within_each_slice():
    hosts = [Host(worker, worker // 2, name) for worker, name in enumerate("abcd")]
    variables = tpu.describe("pod", "v4-16", hosts).variables
    assert variables["TPU_WORKER_ID"] == ["0", "1", "0", "1"]
    assert variables["TPU_WORKER_HOSTNAMES"] == ["a,b", "a,b", "c,d", "c,d"]


def test_a_task_takes_its_slice_for_the_whole_tpu():
    hosts = [Host(worker, worker // 2, name) for worker, name in enumerate("abcd")]
    variables = tpu.describe("pod", "v4-16", hosts).variables
    names = ("NUM_SLICES", "SLICE_ID", "COORDINATOR_ADDRESS")
    assert ["".join(variables[f"MEGASCALE_{name}"]) for name in names] == ["1111", "0000", "aacc"]


def test_machines_of_no_known_type_are_left_to_rays_own_detection():
    assert tpu.describe("pod", "", [Host(0, 0, "a")]) == (0, {})


def test_a_ray_that_would_ignore_the_token_is_refused():
    install.check_versions(["2.52.0", "2.52.0"])
    install.check_versions(["3.0.0.dev0"])
    with pytest.raises(SetupError, match="no token authentication"):
        install.check_versions(["2.9.3"])


def test_hosts_with_different_versions_are_named():
    with pytest.raises(SetupError, match=r"2\.60\.0 on workers 0,2; 2\.61\.0 on worker 1"):
        install.check_versions(["2.60.0", "2.61.0", "2.60.0"])


def test_without_an_index_up_says_that_it_cannot_install_ray(tmp_path):
    with emulated_user(tmp_path) as user:
        user("up", "pod", "--type", "v4-8")
        done = user("ray", "up", code=1)
        assert "cannot install ray[default] on worker 0" in done.stderr
        assert user.json("jobs") == []
