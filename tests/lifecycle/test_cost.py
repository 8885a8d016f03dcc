import subprocess
import sys
import time
from pathlib import Path

import pytest

from onepod.providers.google.prices import rates_in
from tests.support.programs import eventually

UP = ("up", "pod", "--no-setup")


# Assumes: A SKU's description names the chip and the way to buy, and v2 to v4 are priced by the
# four chips. Source: SkyPilot's `fetch_gcp.py`; reports.
@pytest.mark.parametrize(
    ("description", "rates"),
    [
        ("TpuV5e running in Las Vegas", {("v5litepod", "standard"): 2.5}),
        ("TpuV6e attached to Spot Preemptible VMs running in Columbus", {("v6e", "spot"): 2.5}),
        ("DWS Defined Duration V5p running in Columbus", {("v5p", "flex"): 2.5}),
        ("TPU7x running in Americas", {("tpu7x", "standard"): 2.5}),
        ("Tpu-v2 Accelerator USA", {("v2", "standard"): 0.625}),
        ("Preemptible Tpu-v3 Pod Accelerator Europe", {("v3 pod", "spot"): 0.625}),
        ("Capacity Optimized TPU7x running in Americas", {}),
        ("Commitment v1: TpuV5e running in Las Vegas for 1 Year", {}),
        ("DWS Defined Duration A2 Core running in Americas", {}),
    ],
)
def test_a_row_of_the_catalog_gives_the_price_of_a_chip_or_nothing(description, rates):
    tiers = [{"unitPrice": {"units": "2", "nanos": 500_000_000}}]
    pricing = [{"pricingExpression": {"usageUnit": "h", "tieredRates": tiers}}]
    sku = {"description": description, "serviceRegions": ["r"], "pricingInfo": pricing}
    assert rates_in([sku, {}]) == {(*key, "r"): price for key, price in rates.items()}


def test_every_command_shows_the_cost_and_up_says_the_price_first(user):
    def price(*flags):
        return user.json(*UP, "--dry-run", "--zone", "us-east5-a", *flags)["price_per_hour"]

    assert eventually(lambda: price("--type", "v6e-16")) == 16
    assert price("--type", "v5p-16", "--spot") == 2
    assert price("--type", "v6e-8", "--flex", "--slices", "3") == 12
    said = user(*UP, "--type", "v4-16").stderr
    assert said.index("about $8.00 an hour") < said.index("asking for")
    [pod] = user.json("ls")
    assert pod["price_per_hour"] == 8
    assert 0 < pod["cost"] <= 8 * (time.time() - pod["created"]) / 3600 + 1e-4
    assert "$8.00" in user("ls").stdout
    assert "COST" in user("gc").stdout
    user.write("onepod.toml", "[pod]\nprice = 2.5")
    assert "$20.00 an hour" in user("status").stdout
    assert "so far" in user("down", "pod").stderr
    user.write("s.toml", "[[test]]\nname = 't'\ntype = 'v4-8'\nrun = 'sleep 1'\nprice = 900")
    done = user("test", "s.toml", "--html", "r.html")
    [run] = user.json("results")
    assert run["cost"] >= 1
    assert f"1 passed; about ${run['cost']:.2f}" in done.stderr
    assert f"${run['cost']:.2f}" in (user.folder / "r.html").read_text()


QUICK_COMMAND = """
import os, sys
from onepod.cli import main
from onepod.providers.google import prices
prices._FIRST_WAIT_SECONDS = 0
prices._read_catalog = lambda realm: sys.stdin.read()  # as slow as the real catalog
os._exit(main(["up", "pod", "--type", "v4-8", "--dry-run"]))
"""


def test_the_catalog_is_read_to_its_end_after_a_short_command(user):
    command = [sys.executable, "-c", QUICK_COMMAND]
    with subprocess.Popen(command, env=user.env, cwd=user.folder, stdin=subprocess.PIPE) as quick:
        assert quick.wait() == 0
    eventually(Path(user.emulator.realm.folder, "prices/rates").exists)
    assert user.json(*UP, "--type", "v4-8", "--dry-run")["price_per_hour"] == 4


def test_a_price_that_cannot_be_had_is_unknown_and_stops_nothing(user):
    user.emulator.configure(denied=["billing.*"])
    assert "price is unknown" in user(*UP, "--type", "v4-8").stderr
    pod = user.json("status")
    assert (pod["price_per_hour"], pod["cost"]) == (None, None)
    assert user("ls").stdout.count("unknown") == 2
