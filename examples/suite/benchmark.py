"""Trains a classifier on made-up data over every device, and writes metrics.jsonl."""

import argparse
import json
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

EXAMPLES, FEATURES, CLASSES = 4096, 32, 4


def loss_of(weights, inputs, labels):
    log_probabilities = jax.nn.log_softmax(inputs @ weights)
    return -jnp.mean(jnp.sum(log_probabilities * jax.nn.one_hot(labels, CLASSES), axis=1))


@jax.jit
def train_step(weights, inputs, labels):
    loss, gradient = jax.value_and_grad(loss_of)(weights, inputs, labels)
    return weights - gradient, loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), ("data",))

    def on_devices(array, *axes):
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2 * EXAMPLES, FEATURES)).astype(np.float32)
    labels = np.argmax(inputs @ rng.normal(size=(FEATURES, CLASSES)), axis=1)
    batch = on_devices(inputs[:EXAMPLES], "data"), on_devices(labels[:EXAMPLES], "data")
    weights = on_devices(np.zeros((FEATURES, CLASSES), np.float32))

    weights, loss = jax.block_until_ready(train_step(weights, *batch))  # compiles
    started = time.perf_counter()
    for _ in range(steps):
        weights, loss = jax.block_until_ready(train_step(weights, *batch))
    seconds = time.perf_counter() - started

    guesses = np.argmax(inputs[EXAMPLES:] @ jax.device_get(weights), axis=1)
    metrics = {
        "accuracy": float(np.mean(guesses == labels[EXAMPLES:])),
        "loss": float(loss),
        "examples_per_second": steps * EXAMPLES / seconds,
    }
    if jax.process_index() == 0:
        line = json.dumps({"metrics": metrics, "dimensions": {"jax": jax.__version__}})
        print(line)
        with open("metrics.jsonl", "w") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
