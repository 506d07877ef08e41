"""Exact moments for one predictor and a polynomial kernel, in time that grows as (rows + queries) · log rows.

On either side of a query, such a kernel times a power of x is a polynomial. So a few Chebyshev nodes stand
for any block of sorted rows on one side, and a binary tree covers each side of the window with few blocks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.threads import on_cpu
from . import chebyshev
from .batches import in_batches, in_order, join, pad, power_of_two, split, take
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
    assert frame.kernel.powers
    nodes = math.prod(frame.kernel.powers) * (2 if rows.noise.size else 1) + 2 * frame.degree + 1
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


@functools.partial(jax.jit, static_argnames="responses")
def _fit(frame: Frame, tree: Tree, batch: Queries, responses: int) -> Solution:
    def window(query: Array, factor: Array) -> Array:
        """How many rows lie before the window, before the query, and before the window's end."""

        def before_edge(x: Array) -> Array:
            # The kernel itself finds the window, so a row on its edge counts as it does in a direct sum.
            left, outside = x < query, _weight(frame, x - query, factor) == 0
            return jnp.array([left[0] & outside[0], left[1], left[2] | ~outside[2]])

        return _count_while(before_edge, tree.x.ravel(), 3)

    # What divides is done before the loop, or XLA would repeat it for every node.
    queries, factors, units = batch.x[:, 0], sharpness(batch.radius), jax.vmap(frame.unit)(batch.radius)
    each = queries, factors, 1 / units[:, 0], jax.vmap(window)(queries, factors)
    groups = split(each, min(256, len(queries)) if on_cpu() else len(queries))
    found = join(jax.lax.map(lambda group: _moments(frame, tree, responses, *group), groups))
    return jax.vmap(lambda sums, unit: solve_packed(frame, sums[0], sums[1], None, unit, responses))(
        found, units
    )


def _weight(frame: Frame, offset: Array, factor: Array) -> Array:
    return frame.kernel.weight((offset * frame.metric[0]) ** 2 * factor)


def _moments(
    frame: Frame, tree: Tree, responses: int, queries: Array, factor: Array, per_unit: Array, edges: Array
) -> tuple[Array, Array]:
    """Each query's packed moments, and their rounding. Arrays have axes (point, side of the query, query)."""
    leaves, first, stop = len(tree.x), edges.T[:2], edges.T[1:]
    inner_first, inner_stop = (first + LEAF - 1) // LEAF, stop // LEAF
    queries, factor, per_unit = (jnp.broadcast_to(a, first.shape) for a in (queries, factor, per_unit))
    per_radius = frame.metric[0] * jnp.sqrt(factor)

    def polynomial(u: Array) -> Array:
        """The kernel inside its window, which takes no square root and no test of the edge."""
        assert frame.kernel.powers
        return (1 - jnp.abs(u) ** frame.kernel.powers[0]) ** frame.kernel.powers[1]

    def sums(kernel: Array, offset: Array, values: Array) -> Array:
        u, top = offset * per_unit[None], 2 * frame.degree
        w, wy, noise = values[:1], values[1 : 1 + responses], values[1 + responses :]
        groups = [(w, kernel, top), (wy, kernel, frame.degree), (noise, kernel**2, top)]
        terms = [v * times * u**k for some, times, most in groups for k in range(most + 1) for v in some]
        return jnp.stack([term.sum(axis=0) for term in terms])

    def part_of_leaf(leaf: Array) -> Array:
        row = LEAF * leaf[None] + np.arange(LEAF, dtype=np.int32)[:, None, None]
        counted, leaf = (row >= first[None]) & (row < stop[None]), jnp.clip(leaf, 0, leaves - 1)
        offset = jnp.where(counted, jnp.moveaxis(tree.x[leaf], -1, 0) - queries[None], 0)
        values = jnp.where(counted[None], jnp.moveaxis(tree.values[:, leaf], -1, 1), 0)
        return sums(_weight(frame, offset, factor[None]), offset, values)

    def next_block(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Take the largest block that begins at the leaf and ends within the side."""
        leaf, packed, error = state
        node = leaves + leaf
        level = 31 - jax.lax.clz(jnp.clip(inner_stop - leaf, 1, node & -node))
        block = jnp.where(leaf < inner_stop, node >> level, 0)
        # Without the barrier, XLA would look these up again for every point.
        start, width, mass = jax.lax.optimization_barrier(
            (jnp.where(block > 0, tree.start[block] - queries, 0), tree.width[block], tree.mass[block])
        )
        position = chebyshev.nodes(tree.equivalents.shape[2]).astype(width.dtype)[:, None, None]
        offset, values = start[None] + width[None] * position, jnp.moveaxis(tree.equivalents[:, block], -1, 1)
        packed += sums(polynomial(offset * per_radius[None]), offset, values)

        # A node's signed weight is rounded relative to the weight of its whole block.
        sides = jnp.abs(start), jnp.abs(start + width)
        rounding = 4 * jnp.finfo(width.dtype).eps * mass * polynomial(jnp.minimum(*sides) * per_radius)
        reach = jnp.maximum(*sides) * per_unit
        error += jnp.stack([rounding * reach ** (2 * k) for k in range(frame.degree + 1)])
        return leaf + (1 << level), packed, error

    # The maximum keeps a side that lies within one leaf from counting twice.
    ends = part_of_leaf(inner_first - 1) + part_of_leaf(jnp.maximum(inner_stop, inner_first))
    start = inner_first, ends, jnp.zeros((frame.degree + 1, *first.shape), ends.dtype)
    _, packed, error = jax.lax.while_loop(lambda state: jnp.any(state[0] < inner_stop), next_block, start)
    return packed.sum(axis=1).T, error.sum(axis=1).T
