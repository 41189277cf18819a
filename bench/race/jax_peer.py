"""JAX's side of the race."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array
from safetensors.numpy import load_file

from .rows import ROWS, Row
from .worker import Run, serve


def softmax(x: Array) -> Array:
    exponentials = jnp.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def layernorm(x: Array, scale: Array, shift: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + shift


def nbody(positions: Array, masses: Array) -> Array:
    offsets = positions[None] - positions[:, None]
    return (offsets * masses * ((offsets**2).sum(-1, keepdims=True) + 0.01) ** -1.5).sum(1)


def tiny(x: Array) -> Array:
    for _ in range(10):
        x = x * 0.99 + 0.01
    return x


def attention(*operands: Array) -> Array:
    query, key, value = (operand.swapaxes(1, 2) for operand in operands)
    return jax.nn.dot_product_attention(query, key, value, is_causal=True).swapaxes(1, 2)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "chain": lambda a, b, c: ((jax.nn.relu(a * b + c) * 0.5 - a) ** 2 + 1) * b,
    "gelu": lambda x, bias: jax.nn.gelu(x + bias, approximate=False),
    "softmax": softmax,
    "layernorm": layernorm,
    "colsum": lambda x: x.sum(0),
    "transpose": lambda a, b: a.T + b,
    "kmeans": lambda x, centres: ((x[:, None] - centres[None]) ** 2).sum(-1).argmin(1),
    "nbody": nbody,
    "tiny": tiny,
    "matmul": lambda a, b: a @ b,
    "linear": lambda x, weight, bias: jax.nn.gelu(x @ weight.T + bias, approximate=False),
    "gemv": lambda x, weight: x @ weight.T,
    "attention": attention,
    "conv": lambda x, weight, bias: jax.nn.relu(jax.lax.conv(x, weight, (1, 1), "SAME") + bias[:, None, None]),
}


def prepare(row: Row, folder: Path) -> Run | None:
    if row.name not in FUNCTIONS:
        return None
    inputs = [jnp.array(array) for _, array in sorted(load_file(folder / f"{row.name}.safetensors").items())]
    compiled = jax.jit(FUNCTIONS[row.name])
    return lambda: compiled(*inputs).block_until_ready()


if __name__ == "__main__":
    serve(lambda name, folder: prepare(ROWS[name], folder))
