"""Measures the regression rule on seeded noise. Print the table: python -m tests.suites.noise"""

import math
import random

from onepod.suites.judge import FEWEST_RUNS, WINDOW, usual

NOISES = {
    "normal": lambda rng: rng.gauss(0, 1),
    # Student's t with 3 degrees of freedom, scaled to a deviation of 1.
    "heavy tails": lambda rng: rng.gauss(0, 1) / math.sqrt(rng.gammavariate(1.5, 2)),
}


def alarm_rates(noise, size, runs, drops, trials, tolerance=0.02):
    """For each drop, how often a value is called a regression after `runs` values around 1."""
    rng, alarms = random.Random(0), [0] * len(drops)
    for _ in range(trials):
        *history, value = (1 + size * NOISES[noise](rng) for _ in range(runs + 1))
        normal = usual(history, tolerance)
        for index, drop in enumerate(drops):
            alarms[index] += normal.is_regression(value - drop, "higher")
    return [count / trials for count in alarms]


if __name__ == "__main__":
    for noise, size in (
        ("normal", 0.005),
        ("normal", 0.02),
        ("normal", 0.05),
        ("heavy tails", 0.02),
    ):
        for runs in (FEWEST_RUNS, WINDOW):
            false, *found = alarm_rates(noise, size, runs, (0, 0.05, 0.1, 0.2), 50_000)
            cells = " | ".join(f"{rate:.0%}" for rate in found)
            print(f"| {size:.1%}, {noise} | {runs} | {false:.2%} | {cells} |")
