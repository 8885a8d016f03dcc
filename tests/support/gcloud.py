"""The real gcloud, pointed at an emulator."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

from onepod.emulator import control
from tests.support.programs import need


def gcloud(emulator, *arguments, check=True):
    """Runs `gcloud ARGUMENTS` with nothing but what `onepod emulator env` would export."""
    done = subprocess.run(
        [need("gcloud"), *arguments, "--quiet"],
        env={**os.environ, **control.exports(emulator.realm)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def together(*calls):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda call: call(), calls))


def tpus(emulator, *arguments, zone="us-central2-b"):
    """The JSON that `gcloud compute tpus ARGUMENTS` prints."""
    done = gcloud(emulator, "compute", "tpus", *arguments, f"--zone={zone}", "--format=json")
    return json.loads(done.stdout or "null")
