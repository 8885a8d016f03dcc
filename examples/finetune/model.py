"""GPT-2 in plain JAX, with a low-rank adapter (LoRA) on each linear layer."""

import json

import jax
import jax.numpy as jnp
import numpy as np

RANK = 8
LINEAR = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")


def pretrained(name):
    """The weights of a GPT-2 on the Hugging Face Hub, its number of heads, and its tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    stored = load_file(hf_hub_download(name, "model.safetensors"))
    weights = {key.removeprefix("transformer."): value for key, value in stored.items()}
    with open(hf_hub_download(name, "config.json")) as file:
        heads = json.load(file)["n_head"]
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    return weights, heads, lambda text: tokenizer.encode(text).ids


def tiny(width=64):
    """The same for a model of two layers that reads bytes. Its weights are random."""
    sizes = zip(LINEAR, [(1, 3), (1, 1), (1, 4), (4, 1)], strict=True)
    shapes = {f"h.{n}.{part}": (width * a, width * b) for part, (a, b) in sizes for n in (0, 1)}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in {"wte": (256, width), "wpe": (256, width), **shapes}.items():
        weights[f"{name}.weight"] = rng.normal(0, 0.1, shape).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[1], np.float32)
    for name in ("h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2", "ln_f"):
        weights[f"{name}.weight"] = np.ones(width, np.float32)
        weights[f"{name}.bias"] = np.zeros(width, np.float32)
    return weights, 4, lambda text: list(text.encode())


def new_adapters(weights):
    """They begin by changing nothing."""
    rng, adapters = np.random.default_rng(1), {}
    for key in sorted(weights):
        if (name := key.removesuffix(".weight")).endswith(LINEAR):
            inputs, outputs = weights[key].shape
            adapters[f"{name}.a"] = rng.normal(0, inputs**-0.5, (inputs, RANK)).astype(np.float32)
            adapters[f"{name}.b"] = np.zeros((RANK, outputs), np.float32)
    return adapters


def loss_of(adapters, weights, tokens, heads):
    """Of predicting each token from those before it."""

    def linear(name, x):
        change = x @ adapters[f"{name}.a"] @ adapters[f"{name}.b"]
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"] + change

    def norm(name, x):
        return jax.nn.standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens[:, :-1]] + weights["wpe.weight"][: tokens.shape[1] - 1]
    for layer in range(sum(key.endswith("ln_1.weight") for key in weights)):
        h = f"h.{layer}"
        mixed = linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x))
        q, k, v = jnp.split(mixed.reshape(*x.shape[:2], 3 * heads, -1), 3, axis=2)
        seen = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        x += linear(f"{h}.attn.c_proj", seen)
        x += linear(f"{h}.mlp.c_proj", jax.nn.gelu(linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))))
    scores = jax.nn.log_softmax(norm("ln_f", x) @ weights["wte.weight"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()
