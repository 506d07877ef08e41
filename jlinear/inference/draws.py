"""Ways to draw one replicate's y and weights from the rows. Each is a `Draw`, and leaves X as it is."""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows


def given_columns(rows: Rows, columns: tuple[Array | None, Array | None], _: None) -> tuple[Array, Array]:
    """The replicate's own y and weights where it has them, and otherwise the shared ones."""
    y, weights = columns
    if y is None:
        y = rows.y
    if weights is None:
        weights = rows.weights
    return y, weights


def resampled(rows: Rows, seed: Array, groups: Array | None) -> tuple[Array, Array]:
    """The bootstrap of Efron (1979). Each weight is multiplied by how often its row or group is drawn."""
    m = len(rows.y)
    w = rows.weights
    # One 32-bit draw a row, where `randint` takes two. No row's chance is off by more than m / 2³² of itself.
    bits = jax.random.bits(jax.random.wrap_key_data(seed), (m,), jnp.uint32)
    if groups is None:
        return rows.y, w * jnp.zeros_like(w).at[bits % m].add(1, mode="promise_in_bounds")
    count = (groups.max() + 1).astype(jnp.uint32)
    used = (jnp.arange(m, dtype=jnp.uint32) < count).astype(w.dtype)
    return rows.y, w * jnp.zeros_like(w).at[bits % count].add(used, mode="promise_in_bounds")[groups]


def shuffled(rows: Rows, seed: tuple[Array, Array], _: None) -> tuple[Array, Array]:
    """y and the weights in a random order. The seed is a key, and whether to shuffle at all."""
    # Rows without weight sort last and are put back in their places, so they take no part.
    absent = rows.weights == 0
    index = jnp.arange(len(rows.y))
    noise = jax.random.bits(jax.random.wrap_key_data(seed[0]), (2, len(index)), jnp.uint32)
    mixed = jax.lax.sort((absent, *noise, index), num_keys=3)[-1]
    order = jnp.where(seed[1], index.at[jnp.argsort(absent)].set(mixed), index)
    return rows.y[order], rows.weights[order]


def without_fold(rows: Rows, k: Array, fold: Array) -> tuple[Array, Array]:
    """The rows that fit k is trained on."""
    return rows.y, jnp.where(fold == k, 0, rows.weights)


def only_fold(rows: Rows, k: Array, fold: Array) -> tuple[Array, Array]:
    """The rows that fit k is tested on."""
    return rows.y, jnp.where(fold == k, rows.weights, 0)
