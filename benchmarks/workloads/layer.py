"""Causal `local_attention` in float32: its value, and its gradient in the query, the key and the value."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload

RIDGE = 1.0
CHECKED = 64  # queries of the first sequence, evenly spread


class Sequences(NamedTuple):
    """Each is (batch, length, 1, features)."""

    query: np.ndarray
    key: np.ndarray
    value: np.ndarray


def draw(batch: int, features: int, length: int, _: np.dtype) -> Sequences:
    return Sequences(*np.random.default_rng(0).standard_normal((3, batch, length, 1, features), np.float32))


def checked(length: int) -> np.ndarray:
    return np.linspace(0, length - 1, CHECKED).astype(int)


def reference(problem: Sequences) -> np.ndarray:
    """The weighted ridge regression of each checked query, by SVD in float64."""
    query, key, value = (array[0, :, 0].astype(float) for array in problem)
    length, features = key.shape
    penalty = np.sqrt(RIDGE) * np.eye(features + 1)[1:]
    fits = []
    for i in checked(length):
        weights = np.exp(key[: i + 1] @ query[i] / np.sqrt(features))
        root = np.sqrt(weights / weights.sum())[:, None]
        design = np.vstack([np.hstack([root, root * (key[: i + 1] - query[i])]), penalty])
        targets = np.vstack([root * value[: i + 1], np.zeros((features, features))])
        fits.append(np.linalg.lstsq(design, targets)[0][0])
    return np.array(fits)


def sketch(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """The shortest matrix-free layer. It holds every weight, checks nothing, and trusts its solver."""
    query, key, value = query[:, :, 0], key[:, :, 0], value[:, :, 0]
    length, features = key.shape[1:]
    origin = jax.lax.stop_gradient(key[:, :1])
    key = key - origin
    logits = query @ key.mT / features**0.5
    p = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool)[None], logits, -jnp.inf))
    mean = p @ key

    def dot(a, b):
        return jnp.sum(a * b, axis=-1, keepdims=True)

    def times(rho):
        return (p * (rho @ key.mT)) @ key - mean * dot(mean, rho) + RIDGE * rho

    def conjugate_gradients(times, b):
        goal = 1e-12 * dot(b, b)

        def advance(state):
            x, residual, direction, square = state
            image = times(direction)
            length = jnp.where(square > goal, square / dot(direction, image), 0)
            residual = residual - length * image
            new_square = dot(residual, residual)
            turn = jnp.where(square > goal, new_square / square, 0)
            return x + length * direction, residual, residual + turn * direction, new_square

        start = jnp.zeros_like(b), b, b, dot(b, b)
        return jax.lax.while_loop(lambda state: jnp.any(state[3] > goal), advance, start)[0]

    rho = jax.lax.custom_linear_solve(times, query - origin - mean, conjugate_gradients, symmetric=True)
    return ((p * (1 + rho @ key.mT - dot(mean, rho))) @ value)[:, :, None]


def ours(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    return jl.local_attention(query, key, value, ridge=RIDGE, is_causal=True)


def step(name: str, layer: Callable, same_answer: bool = True, note: str = "") -> Contender:
    def loss(*arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.default_matmul_precision("highest"):
            output = layer(*arrays)
        return jnp.sum(output**2), output

    def answer(found: tuple) -> np.ndarray | None:
        if not same_answer:
            return None
        output = np.asarray(found[1])[0, :, 0]
        return output[checked(len(output))]

    def prepare(problem: Sequences) -> Trial:
        call = jax.jit(jax.grad(loss, argnums=(0, 1, 2), has_aux=True))
        arrays = jax.device_put(problem)
        return Trial(lambda: call(*arrays), answer)

    return Contender(name, prepare, note=note)


SOFTMAX = functools.partial(jax.nn.dot_product_attention, is_causal=True)
CONTENDERS = [
    step("jlinear", ours),
    step("matrix-free sketch", sketch),
    step("softmax attention", SOFTMAX, same_answer=False, note="degree 0, for scale"),
]


def layer(batch: int, length: int, features: int) -> Workload:
    return Workload(
        f"layer-{features}",
        f"causal local_attention and its gradient, always in float32: {batch} sequences, {features} features",
        length,
        functools.partial(draw, batch, features),
        CONTENDERS,
        reference,
        target=Target(["matrix-free sketch"], ratio=1, error=1e-4, first_call=3),
    )


WORKLOADS = [layer(8, 256, 16), layer(4, 512, 64)]
