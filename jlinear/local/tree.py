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

from .._core.threads import on_cpu
from . import chebyshev
from .batches import in_batches, in_order, pad, power_of_two, take
from .kernels import sharpness
from .moments import Frame, Queries, Rows, Solution, solve_packed

LEAF = 16


class Tree(NamedTuple):
    """Sorted rows, and their blocks as a heap: block b is blocks 2b and 2b + 1, and block 0 is empty."""

    x: Any  # (leaves, LEAF)
    values: Any  # (columns, leaves, LEAF) w, each wy and each w²v
    start: Any  # (blocks,)
    width: Any  # (blocks,)
    mass: Any  # (blocks,)
    equivalents: Any  # (columns, blocks, nodes)


def fit_tree(frame: Frame, rows: Rows, order: np.ndarray, queries: Queries) -> Solution:
    """Fit every query. `order` sorts the rows."""
    assert frame.kernel.order is not None
    nodes = frame.kernel.order * (2 if rows.noise.size else 1) + 2 * frame.degree + 1
    tree = jax.device_put(_build(take(rows, order), nodes))

    def fit(queries: Queries) -> Solution:
        fit_batch = functools.partial(_fit, frame, tree, responses=rows.y.shape[1])
        return in_batches(fit_batch, queries, 4096 if on_cpu() else 2**17, 1, threads=True)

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
        levels.insert(0, (start, width, points))
        if len(start) == 1:
            break
        # The nodes of two neighbours are the rows of their parent.
        offsets = (start - start[::2].repeat(2))[:, None] + width[:, None] * chebyshev.nodes(nodes)
        start, end = start[::2], end[1::2]
        offsets, points = offsets.reshape(len(start), -1), points.reshape(len(start), 2 * nodes, -1)
    empty = jax.tree.map(np.zeros_like, levels[0])
    start, width, points = map(np.concatenate, zip(empty, *levels, strict=True))
    return Tree(
        x, values.transpose(2, 0, 1), start, width, points[:, :, 0].sum(axis=1), points.transpose(2, 0, 1)
    )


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
    nodes = tree.equivalents.shape[2]

    def weight(offset: Array, factor: Array) -> Array:
        return frame.kernel.weight((offset * frame.metric[0]) ** 2 * factor)

    def window(query: Array, factor: Array) -> Array:
        """How many rows lie before the window, before the query, and before the window's end."""

        def before_edge(x: Array) -> Array:
            # The kernel itself finds the window, so a row on its edge counts as it does in a direct sum.
            left, outside = x < query, weight(x - query, factor) == 0
            return jnp.array([left[0] & outside[0], left[1], left[2] | ~outside[2]])

        return _count_while(before_edge, tree.x.ravel(), 3)

    def moments(query: Array, factor: Array, per_unit: Array, edges: Array) -> tuple[Array, Array]:
        blocks, ends, counted = jax.vmap(_cover, in_axes=(None, 0, 0))(tree, edges[:2], edges[1:])
        blocks, ends, counted = blocks.ravel(), ends.ravel(), counted.ravel()
        position = chebyshev.nodes(nodes).astype(tree.x.dtype)[None, :]
        start = jnp.where(blocks > 0, tree.start[blocks] - query, 0)
        at_nodes = start[:, None] + tree.width[blocks][:, None] * position

        def sums(offset: Array, values: list[Array]) -> Array:
            kernel, u, highest = weight(offset, factor), offset * per_unit, 2 * frame.degree
            w, wy, noise = values[:1], values[1 : 1 + responses], values[1 + responses :]
            groups = [(w, kernel, highest), (wy, kernel, frame.degree), (noise, kernel**2, highest)]
            return jnp.stack(
                [
                    jnp.sum(v * times * u**k)
                    for some, times, top in groups
                    for k in range(top + 1)
                    for v in some
                ]
            )

        packed = sums(at_nodes.ravel(), [column[blocks].ravel() for column in tree.equivalents])
        packed += sums(
            jnp.where(counted, tree.x[ends].ravel() - query, 0),
            [jnp.where(counted, column[ends].ravel(), 0) for column in tree.values],
        )

        # A node's signed weight is rounded relative to the weight of its whole block.
        sides = jnp.abs(start), jnp.abs(start + tree.width[blocks])
        rounding = 4 * jnp.finfo(query.dtype).eps * tree.mass[blocks] * weight(jnp.minimum(*sides), factor)
        reach = jnp.maximum(*sides) * per_unit
        return packed, jnp.stack([jnp.sum(rounding * reach ** (2 * k)) for k in range(frame.degree + 1)])

    # What divides is done before the loop, or XLA would repeat it for every node.
    queries, factors, units = batch.x[:, 0], sharpness(batch.radius), jax.vmap(frame.unit)(batch.radius)
    each = queries, factors, 1 / units[:, 0], jax.vmap(window)(queries, factors)
    found = jax.lax.map(lambda one: moments(*one), each, batch_size=128 if on_cpu() else len(queries))
    return jax.vmap(lambda sums, unit: solve_packed(frame, sums[0], sums[1], None, unit, responses))(
        found, units
    )
