"""Fine-tunes a small transformer, data-parallel over every device, and survives losing its pod."""

import argparse
import io
import os
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import model
import numpy as np
from google.cloud import storage
from jax.sharding import Mesh, NamedSharding, PartitionSpec

EVERY = 10  # steps between checkpoints
LENGTH = 32
LEARNING_RATE = 3e-3
FACTS = "".join(f"A v4-{8 * n} has {4 * n} chips on {n} hosts.\n" for n in range(2, 65))


@partial(jax.jit, static_argnames="heads")
def train_step(state, weights, tokens, step, heads):
    """One step of Adam. The batch is split over the devices, so the mean spans the pod."""
    adapters, mean, square = state
    loss, gradients = jax.value_and_grad(model.loss_of)(adapters, weights, tokens, heads)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradients)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    adapters = jax.tree.map(lambda a, m, s: a - rate * m / (s**0.5 + 1e-8), adapters, mean, square)
    return (adapters, mean, square), loss


def save(blob, step, state):
    """An object appears whole or not at all, so a preemption cannot leave half a checkpoint."""
    np.savez(file := io.BytesIO(), *jax.device_get(jax.tree.leaves(state)), step=step)
    blob.upload_from_string(file.getvalue())


def restore(blob, state):
    """The last step that was saved and its state; with none, 0 and this state."""
    if not blob.exists():
        return 0, state
    saved, shape = np.load(io.BytesIO(blob.download_as_bytes())), jax.tree.structure(state)
    return int(saved["step"]), shape.unflatten(saved[f"arr_{n}"] for n in range(shape.num_leaves))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a GPT-2 on the Hub (default: a tiny random one)")
    parser.add_argument("--text", type=Path, help="a file to learn from (default: facts of TPUs)")
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()

    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), ("data",))
    is_first = jax.process_index() == 0
    say = print if is_first else lambda _: None

    def on_devices(tree, *axes):
        """Every host has the whole of each array, and gives its own devices their parts."""
        place = partial(
            jax.make_array_from_callback, sharding=NamedSharding(mesh, PartitionSpec(*axes))
        )
        return jax.tree.map(lambda a: place(a.shape, data_callback=a.__getitem__), tree)

    weights, heads, encode = model.pretrained(args.model) if args.model else model.tiny()
    tokens = np.array(encode(args.text.read_text() if args.text else FACTS), np.int32)
    adapters = model.new_adapters(weights)
    zeros = jax.tree.map(np.zeros_like, adapters)

    # This folder is the same for all attempts of the job, and for no other job.
    url = f"{os.environ['ONEPOD_BUCKET']}/checkpoint.npz"
    checkpoint = storage.Blob.from_uri(url, storage.Client())
    done, state = restore(checkpoint, (adapters, zeros, zeros))
    commit = os.environ.get("ONEPOD_GIT_COMMIT", "unknown")
    say(f"commit {commit[:8]}, {mesh.size} devices, starting after step {done}")

    weights, state = on_devices((weights, state))
    for step in range(done + 1, args.steps + 1):
        # The batch depends on the step alone, so a resumed run sees the same data.
        starts = np.random.default_rng(step).integers(len(tokens) - LENGTH, size=(mesh.size, 1))
        batch = on_devices(tokens[starts + np.arange(LENGTH + 1)], "data")
        state, loss = train_step(state, weights, batch, step, heads)
        loss = float(loss)
        if is_first and step % EVERY == 0:
            save(checkpoint, step, state)
        if step == 1 or step % EVERY == 0:
            say(f"step {step:4d}  loss {loss:.6f}")

    if is_first:
        np.savez(Path(os.environ["ONEPOD_OUTPUT"], "adapters.npz"), **jax.device_get(state[0]))


if __name__ == "__main__":
    main()
