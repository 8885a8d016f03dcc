"""Tries learning rates on a small regression. Ray gives each trial a host as one comes free.

onepod up && onepod ray up
onepod ray submit -- python sweep.py
onepod pull best.json
"""

import argparse
import json
import math
import os
from pathlib import Path

import ray


# A process keeps the chips until it exits, so each trial gets a new one.
@ray.remote(resources={"TPU": 4}, max_calls=1)
def trial(rate, steps):
    import jax  # here, or the driver would take worker 0's chips

    x = jax.random.normal(jax.random.key(0), (256, 8))
    y = x @ jax.numpy.arange(8.0)

    def loss(weights):
        return ((x @ weights - y) ** 2).mean()

    def step(_, weights):
        return weights - rate * jax.grad(loss)(weights)

    weights = jax.lax.fori_loop(0, steps, step, jax.numpy.zeros(8))
    return {"rate": rate, "loss": float(loss(weights)), "worker": int(os.environ["ONEPOD_WORKER"])}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rates", type=float, nargs="+", default=[0.001, 0.01, 0.1, 1.0])
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    ray.init()
    pending, results = [trial.remote(rate, args.steps) for rate in args.rates], []
    while pending:
        done, pending = ray.wait(pending)
        results.append(ray.get(done[0]))
        print("rate {rate:<6g} loss {loss:<10.3g} on worker {worker}".format(**results[-1]))
    best = min(results, key=lambda result: (math.isnan(result["loss"]), result["loss"]))
    Path("best.json").write_text(json.dumps(best))
    print(f"best rate: {best['rate']:g}")


if __name__ == "__main__":
    main()
