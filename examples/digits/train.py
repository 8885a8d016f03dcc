"""Trains a small network on scikit-learn's handwritten digits, data-parallel over every device.

Every host runs this same program. It is plain JAX and knows nothing of onepod.
"""

import argparse
import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sklearn.datasets import load_digits

BATCH = 256
LAYERS = (64, 128, 10)
LEARNING_RATE = 0.5
TEST_SIZE = 360


def load_data():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    return (images[TEST_SIZE:], labels[TEST_SIZE:]), (images[:TEST_SIZE], labels[:TEST_SIZE])


def initial_weights():
    rng = np.random.default_rng(1)
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(LAYERS)):
        weights[f"w{layer}"] = rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        weights[f"b{layer}"] = np.zeros(outputs, np.float32)
    return weights


def predict(weights, images):
    hidden = jax.nn.relu(images @ weights["w0"] + weights["b0"])
    return hidden @ weights["w1"] + weights["b1"]


def loss_of(weights, images, labels):
    log_probabilities = jax.nn.log_softmax(predict(weights, images))
    return -jnp.mean(jnp.sum(log_probabilities * jax.nn.one_hot(labels, LAYERS[-1]), axis=1))


@jax.jit
def train_step(weights, images, labels):
    """The batch is split over the devices, so the mean is an all-reduce across the pod."""
    loss, gradients = jax.value_and_grad(loss_of)(weights, images, labels)
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), loss


def on_devices(array, sharding):
    """Every host has the whole array, and gives its own devices their parts."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--checkpoints", help="a folder that outlives the pod, such as gs://...")
    parser.add_argument("--pause", type=float, default=0, help="seconds to wait after each step")
    args = parser.parse_args()

    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), ("data",))
    split, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
    is_first = jax.process_index() == 0
    if is_first:
        print(f"{jax.device_count()} devices on {jax.process_count()} hosts")

    (images, labels), (test_images, test_labels) = load_data()
    weights = jax.tree.map(lambda array: on_devices(array, whole), initial_weights())
    done = 0
    if args.checkpoints:
        from checkpoints import Checkpoints

        checkpoints = Checkpoints(args.checkpoints)
        done, weights = checkpoints.restore(weights)
        if is_first and done:
            print(f"resuming after step {done}")
    for step in range(done + 1, args.steps + 1):
        # The batch depends on the step alone, so a resumed run sees the same data.
        batch = np.random.default_rng(step).choice(len(labels), BATCH, replace=False)
        weights, loss = train_step(
            weights, on_devices(images[batch], split), on_devices(labels[batch], split)
        )
        loss = float(loss)
        if is_first and (step == 1 or step % 20 == 0):
            print(f"step {step:4d}  loss {loss:.4f}")
        if args.checkpoints:
            checkpoints.after_step(step, weights)
        time.sleep(args.pause)

    weights = jax.device_get(weights)
    if is_first:  # on TPUs this need not be worker 0
        np.savez("weights.npz", **weights)
        accuracy = np.mean(np.argmax(predict(weights, test_images), axis=1) == test_labels)
        print(f"test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
