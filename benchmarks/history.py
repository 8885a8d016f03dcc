"""Times the history queries of `onepod results`, as whole processes, at 1,000 and 100,000 runs."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time

from onepod.model.pods import PodSpec
from onepod.model.realm import Realm
from onepod.store.database import open_database
from onepod.store.runs import Run, insert_run
from onepod.suites.model import Case

SIZES = (1_000, 100_000)
TESTS = 50  # so that both sizes fill the 20 runs that are shown of each
QUERIES = {
    "overview": [],
    "one test": ["model07"],
    "compare": ["--compare", "1", "951"],
    "html": ["--html", os.devnull],
}


def fill(home, size):
    rng = random.Random(0)
    config = Case("", "", PodSpec(type="v4-8"), run=("python train.py",)).config()
    with open_database(Realm(home, emulated=True)) as database:
        for number in range(size):
            run = Run(
                f"model{number % TESTS:02}-v4-8",
                "passed" if rng.random() < 0.9 else "failed",
                project="models",
                batch=number // TESTS,
                metrics={name: rng.gauss(100, 2) for name in ("speed", "loss", "accuracy")},
                config=config,
            )
            insert_run(database, run, "[0] a line of output\n" * 20)


def milliseconds(home, words):
    argv = [sys.executable, "-m", "onepod", "--emulate", "results", *words]
    started = time.perf_counter()
    subprocess.run(argv, env={**os.environ, "ONEPOD_HOME": home}, capture_output=True, check=True)
    return (time.perf_counter() - started) * 1000


def measure(repeats=9):
    """For each query: its median time at each size, and the larger's as a multiple of the other."""
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        homes = [os.path.join(folder, str(size)) for size in SIZES]
        for home, size in zip(homes, SIZES, strict=True):
            fill(home, size)
        for name, words in QUERIES.items():
            # The sizes take turns, so that a busy machine slows both. The first turn warms up.
            turns = [[milliseconds(home, words) for home in homes] for _ in range(repeats + 1)]
            small, large = map(statistics.median, zip(*turns[1:], strict=True))
            results[name] = {
                "ms_at_1000": round(small, 1),
                "ms_at_100000": round(large, 1),
                "ratio": round(large / small, 2),
            }
    return results


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
