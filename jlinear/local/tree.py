"""Exact moments for one predictor and a polynomial kernel, in time that grows as (rows + queries) · log rows.

On either side of a query, such a kernel times a power of x is a polynomial. So a few Chebyshev nodes stand
for any block of sorted rows on one side, and a binary tree covers each side of the window with few blocks.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import chebyshev
from .batches import in_batches, in_order, join, on_cpu, pad, power_of_two, split, take
from .kernels import sharpness
from .moments import Frame, Queries, Rows, Solution, moment_columns, solve_packed

LEAF = 16


class Tree(NamedTuple):
    """Sorted rows, and their blocks as a heap: block b is blocks 2b and 2b + 1, and block 0 is empty."""

    x: Any  # (leaves, LEAF)
    values: Any  # (leaves, columns, LEAF) w, each wy and each w²v
    start: Any  # (blocks,)
    width: Any  # (blocks,)
    equivalents: Any  # (blocks, columns, nodes)


def fit_tree(frame: Frame, rows: Rows, order: np.ndarray, queries: Queries) -> Solution:
    """Fit every query. `order` sorts the rows."""
    assert frame.kernel.order is not None
    nodes = frame.kernel.order * (2 if rows.noise.size else 1) + 2 * frame.degree + 1
    tree = jax.device_put(_build(take(rows, order), nodes))

    def fit(queries: Queries) -> Solution:
        return in_batches(
            lambda batch: _fit(frame, tree, batch, rows.y.shape[1]), queries, 4096 if on_cpu() else 2**17, 1
        )

    # Queries in order visit the same blocks, which then stay in cache.
    return in_order(fit, queries, np.argsort(queries.x[:, 0]))


def _build(rows: Rows, nodes: int) -> Tree:
    length = max(2 * LEAF, power_of_two(len(rows.x)))
    w = rows.weights[:, None]
    values = np.pad(np.hstack([w, w * rows.y, w**2 * rows.noise]), ((0, length - len(w)), (0, 0)))
    x, values = pad(rows.x[:, 0], length).reshape(-1, LEAF), values.reshape(length // LEAF, LEAF, -1)

    def compress(block: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return chebyshev.equivalent_points(*block, nodes).astype(x.dtype)

    levels: list[tuple[np.ndarray, ...]] = []
    start, end, offsets, points = x[:, 0], x[:, -1], x - x[:, :1], values
    while True:
        width = end - start
        points = in_batches(compress, (offsets / np.where(width > 0, width, 1)[:, None], points), 2048)
        levels.insert(0, (start, width, points.transpose(0, 2, 1)))
        if len(start) == 1:
            break
        # The nodes of two neighbours are the rows of their parent.
        offsets = (start - start[::2].repeat(2))[:, None] + width[:, None] * chebyshev.nodes(nodes)
        start, end = start[::2], end[1::2]
        offsets, points = offsets.reshape(len(start), -1), points.reshape(len(start), 2 * nodes, -1)
    empty = jax.tree.map(np.zeros_like, levels[0])
    return Tree(x, values.transpose(0, 2, 1), *map(np.concatenate, zip(empty, *levels, strict=True)))


def _count_while(holds: Callable[[Array], Array], x: Array, searches: int) -> Array:
    """Binary searches for how many of the sorted x pass a test that passes up to some point."""

    def step(count: Array, stride: Any) -> tuple[Array, None]:
        passes = (count + stride <= len(x)) & holds(x[jnp.minimum(count + stride, len(x)) - 1])
        return jnp.where(passes, count + stride, count), None

    strides = np.array([len(x) >> k for k in range(len(x).bit_length())], np.int32)
    return jax.lax.scan(step, jnp.zeros(searches, jnp.int32), strides)[0]


def _cover(tree: Tree, first: Array, stop: Array) -> tuple[Array, Array, Array]:
    """Rows first … stop − 1 as whole blocks, and as the leaves at the two ends with a mask of their rows."""
    leaves = len(tree.x)
    inner_first, inner_stop = (first + LEAF - 1) // LEAF, stop // LEAF
    level = np.arange(leaves.bit_length(), dtype=np.int32)
    left, right = ((leaves + inner_first - 1) >> level) + 1, (leaves + inner_stop) >> level
    blocks = [
        jnp.where((left < right) & (edge & 1 == 1), block, 0)
        for edge, block in [(left, left), (right, right - 1)]
    ]

    ends = jnp.stack([inner_first - 1, inner_stop])
    row = ends[:, None] * LEAF + np.arange(LEAF, dtype=np.int32)[None, :]
    distinct = jnp.array([True, ends[0] != ends[1]])
    return (
        jnp.concatenate(blocks),
        jnp.clip(ends, 0, leaves - 1),
        (row >= first) & (row < stop) & distinct[:, None],
    )


@functools.partial(jax.jit, static_argnames="responses")
def _fit(frame: Frame, tree: Tree, batch: Queries, responses: int) -> Solution:
    columns, nodes = tree.equivalents.shape[1:]

    def one_query(query: Queries) -> Solution:
        def weight(offset: Array) -> Array:
            return frame.kernel.weight((offset * frame.metric[0]) ** 2 * sharpness(query.radius))

        def before_edge(x: Array) -> Array:
            # The kernel itself finds the window, so a row on its edge counts as it does in a direct sum.
            left, outside = x < query.x[0], weight(x - query.x[0]) == 0
            return jnp.array([left[0] & outside[0], left[1], left[2] | ~outside[2]])

        edges = _count_while(before_edge, tree.x.ravel(), 3)
        blocks, ends, counted = jax.vmap(_cover, in_axes=(None, 0, 0))(tree, edges[:2], edges[1:])
        blocks, ends, counted = blocks.ravel(), ends.ravel(), counted.reshape(-1, 1, LEAF)
        position = chebyshev.nodes(nodes).astype(tree.x.dtype)[None, :]
        at_nodes = (tree.start[blocks] - query.x[0])[:, None] + tree.width[blocks][:, None] * position
        unit = frame.unit(query.radius)

        def sums(offset: Array, values: Array) -> Array:
            kernel = weight(offset.ravel())[None, :]
            w, wy, noise = jnp.split(values.swapaxes(0, 1).reshape(columns, -1), [1, 1 + responses])
            u = jnp.where(kernel > 0, offset.reshape(1, -1) / unit[0], 0)
            plain, squared = moment_columns(u, wy, w[0], noise, frame.degree)
            return jnp.concatenate([jnp.sum(plain * kernel, axis=1), jnp.sum(squared * kernel**2, axis=1)])

        moments = sums(at_nodes, tree.equivalents[blocks])
        moments += sums(tree.x[ends] - query.x[0], jnp.where(counted, tree.values[ends], 0))

        # A node's signed weight is rounded relative to the weight of its whole block.
        sides = at_nodes[:, :: max(nodes - 1, 1)]
        rounding = (
            4
            * jnp.finfo(unit.dtype).eps
            * tree.equivalents[blocks, 0].sum(axis=1)
            * weight(sides).max(axis=1)
        )
        reach = jnp.where(rounding > 0, jnp.max(jnp.abs(sides), axis=1) / unit[0], 0)
        error = jnp.stack([jnp.sum(rounding * reach ** (2 * k)) for k in range(frame.degree + 1)])
        return solve_packed(frame, moments, error, None, unit, responses)

    return join(jax.lax.map(jax.vmap(one_query), split(batch, 128 if on_cpu() else len(batch.x))))
