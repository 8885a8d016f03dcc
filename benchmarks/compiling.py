"""python -m benchmarks.compiling: the digits example, from an edit to its first step."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.support import guard
from tests.support.cli import emulated_user
from tests.support.digits import copy_digits

WAYS = {
    "no cache": ("-e", "JAX_ENABLE_COMPILATION_CACHE=false"),
    "the default": (),
    "every compilation cached": ("-e", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0"),
}
ROUNDS = 5


def first_step(user, pod, flags):
    with open(user.folder / "train.py", "a") as file:
        file.write("# an edit\n")
    began = time.monotonic()
    with user.start(
        "run", "-p", pod, *flags, "--", "python", "train.py", "--steps", "1"
    ) as running:
        next(line for line in running.stdout if b"step    1" in line)
        took = time.monotonic() - began
        running.communicate()
    time.sleep(2)  # hosts pass new entries on
    return took


def main():
    assert guard.isolate(), "The benchmark needs Linux and a network namespace."
    with tempfile.TemporaryDirectory(prefix="bench") as scratch:
        guard.clean_environment(Path(scratch))
        with emulated_user(Path(scratch)) as user:
            copy_digits(user)
            # A pod for each, in a home of its own, and in turns so that load weighs on all alike.
            pods = {way: f"pod{number}" for number, way in enumerate(WAYS)}
            for pod in pods.values():
                user("up", pod, "--type", "v4-8")
            seconds = {way: [] for way in WAYS}
            for _ in range(ROUNDS + 1):
                for way, flags in WAYS.items():
                    seconds[way].append(first_step(user, pods[way], flags))
    medians = {way: statistics.median(each[1:]) for way, each in seconds.items()}
    for way, median in medians.items():
        print(f"{way}: {median:.2f} s, {medians['no cache'] / median:.2f}x")


if __name__ == "__main__":
    main()
