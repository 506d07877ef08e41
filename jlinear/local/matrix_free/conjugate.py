"""Conjugate gradients (Hestenes and Stiefel, 1952) on each query's weighted covariance of the rows.

The covariance times a vector is two matrix products for all the queries at once, which is about one pass of
attention. FlashLLA (Zuo and others, 2025, arXiv:2510.01450) solves it so.
No query's steps depend on another's.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.flow import named_loop
from ..._core.precision import matmul
from .design import System, dot

_SPARE_STEPS = 16  # Exact arithmetic needs a step for each feature. Rounding gets as many again, and these.


class _Search(NamedTuple):
    done: Array
    step: Array
    residual: Array
    direction: Array
    square: Array  # of the residual, or 0 once the query has converged


def goal(ridge: Array, slopes: Array) -> Array:
    """The squared residual that leaves the slopes 3/4 of their digits. No eigenvalue is below the ridge."""
    tolerance = float(jnp.finfo(slopes.dtype).eps) ** 0.75
    return (tolerance * ridge.min(axis=-1, keepdims=True)) ** 2 * dot(slopes, slopes)


@functools.partial(jax.jit, static_argnums=2)
def by_conjugate_gradients(x: Array, system: System, tile: tuple[int, int]) -> Array:
    """Each query's step, or NaN if it did not converge. A tile of queries stops when its own are done."""
    count = system.root.shape[1]
    size, rows = tile
    if size == count:
        return _search(x, system, rows)

    def add_tile(i: Array, steps: Array) -> Array:
        start = jnp.minimum(i * size, count - size)  # The last tile may repeat some queries.
        part = jax.tree.map(lambda leaf: _window(leaf, start, size, axis=1), system)
        found = _search(x, part, rows)
        return jax.lax.dynamic_update_slice_in_dim(steps, found, start, 1, allow_negative_indices=False)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(-(-count // size)), add_tile, system.residual)


def _search(x: Array, system: System, rows: int) -> Array:
    square = dot(system.residual, system.residual)
    rounding = jnp.finfo(x.dtype).eps ** 2 * square
    most_steps = 2 * x.shape[2] + _SPARE_STEPS
    span = _weighted_tiles(system.root, rows)

    def advance(last: _Search) -> _Search:
        image = _image(x, system, last.direction, span, rows)
        is_going = last.square > 0
        length = jnp.where(is_going, last.square / dot(last.direction, image), 0)
        step = last.step + length * last.direction
        residual = last.residual - length * image
        square = dot(residual, residual)
        is_going &= square > jnp.maximum(rounding, goal(system.ridge, step))
        direction = jnp.where(is_going, residual + square / last.square * last.direction, 0)
        return _Search(last.done + 1, step, residual, direction, jnp.where(is_going, square, 0))

    def going(last: _Search) -> Array:
        return (last.done < most_steps) & (jnp.max(last.square) != 0)

    start = _Search(jnp.int32(0), jnp.zeros_like(system.residual), system.residual, system.residual, square)
    with named_loop("conjugate-gradients"):
        last = jax.lax.while_loop(going, advance, start)
    return jnp.where(last.square == 0, last.step, jnp.nan)


def _weighted_tiles(root: Array, rows: int) -> tuple[Array, Array]:
    """The first tile of rows that has weight for any of these queries, and one past the last."""
    tile = np.arange(root.shape[2], dtype=np.int32) // rows
    has_weight = jnp.max(root, axis=(0, 1)) > 0

    def widest(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])

    ends = jnp.where(has_weight, tile, tile[-1]), jnp.where(has_weight, tile + 1, 0)
    return jax.lax.reduce(ends, (tile[-1], np.int32(0)), widest, (0,))


def _image(x: Array, system: System, direction: Array, span: tuple[Array, Array], rows: int) -> Array:
    """Each query's matrix times its direction. Rows outside the span cost nothing, as the future's do."""
    m = x.shape[1]
    level = dot(system.mean, direction)

    def of_rows(x: Array, root: Array) -> Array:
        return matmul(root**2 * (matmul(direction, x.mT) - level), x)

    def add_tile(i: Array, total: Array) -> Array:
        start = jnp.minimum(i * rows, m - rows)
        root = _window(system.root, start, rows, axis=2)
        if m % rows:  # The last tile overlaps the one before it.
            is_new = start + jnp.arange(rows, dtype=jnp.int32) >= i * rows
            root = jnp.where(is_new[None, None, :], root, 0)
        return total + of_rows(_window(x, start, rows, axis=1), root)

    penalty = system.ridge * direction
    if rows == m:
        return penalty + of_rows(x, system.root)
    with named_loop("row-tiles"):
        return jax.lax.fori_loop(*span, add_tile, penalty)


def _window(array: Array, start: Array, size: int, axis: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)
