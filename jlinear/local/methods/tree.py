"""Exact moments for one predictor and a polynomial kernel, in time that grows as (rows + queries) · log rows.

On either side of a query, such a kernel times a power of x is a polynomial. So a block of sorted rows that
lies on one side counts only through its sums of powers, and a binary tree covers any range with few blocks.
Neighbouring queries share those ranges. The leaves that hold a query or a window's edge are summed directly.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import comb

from ..._core import platforms
from ..._core.compiled import jit
from ..._core.flow import named_loop
from ..._core.precision import matmul
from ..._core.sorting import order_of
from ..._core.sweep import WHOLE, entries, sweep
from .. import polynomial
from ..batches import Order, power_of_two, split, take
from ..geometry import Geometry, Queries, Sample
from ..ordering import spatial_order
from .method import Moments, Sums, columns, for_each_term

LEAF = 32  # rows in a leaf, and queries that share their ranges


class Blocks(NamedTuple):
    """Sums of each column times the powers of (x − centre) / unit."""

    sums: Array  # (powers, columns, ...)
    centre: Array
    unit: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tree:
    """The sorted rows in leaves, and their blocks as a heap: block b is blocks 2b and 2b + 1."""

    x: Array  # (leaves, LEAF)
    values: Array  # (leaves, LEAF, columns) w, each wy and each w²v
    blocks: Blocks
    # How many columns go with the kernel and not its square, and how many of those are never negative.
    plain: int = dataclasses.field(metadata={"static": True})
    weights: int = dataclasses.field(metadata={"static": True})

    batch = 4096
    sees_every_row = True

    def moments(self, geometry: Geometry, rows: Sample, batch: Queries, real: Array) -> Moments:
        sums = _sums(self, geometry, batch, real)
        return Moments(sums, None, geometry.unit(batch).T)


def _about(blocks: Blocks, centre: Array, unit: Array) -> Array:
    """The same sums about another centre, by the binomial theorem. The blocks lie within a unit of it."""
    count, dtype = len(blocks.sums), unit.dtype
    shift, ratio = (
        polynomial.powers(jnp.clip(length / unit, -2, 2), count)
        for length in (blocks.centre - centre, blocks.unit)
    )
    shift, sums = jnp.pad(shift, [(count, 0)] + [(0, 0)] * (shift.ndim - 1)), ratio[:, None] * blocks.sums
    pascal = np.expand_dims(
        comb(*np.indices((count, count))).T.astype(dtype), tuple(range(2, shift.ndim + 1))
    )
    # Written out, the sum is one vectorised loop. XLA's reductions over a short axis are many times slower.
    return functools.reduce(
        jnp.add, ((pascal[j] * shift[count - j :][:count])[:, None] * sums[j : j + 1] for j in range(count))
    )


def _kernels(geometry: Geometry, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the kernel and of its square, in units of its support."""
    assert geometry.kernel.polynomial
    plain = np.array([c * geometry.kernel.support**k for k, c in enumerate(geometry.kernel.polynomial)])
    return plain.astype(dtype), np.convolve(plain, plain).astype(dtype)


@jit(static_argnums=4)
def prepare(
    geometry: Geometry, rows: Sample, queries: Queries, wanted: Array | None, positive: int
) -> tuple[Tree, Order]:
    """The tree of these rows, and the wanted queries in ascending order."""
    return _grow(geometry, rows, positive), spatial_order(queries.x, geometry.tau, wanted, 1, 0.0)


def _grow(geometry: Geometry, rows: Sample, positive: int) -> Tree:
    length, finfo = max(2 * LEAF, power_of_two(len(rows.x))), jnp.finfo(rows.x.dtype)
    places = jnp.arange(length, dtype=jnp.int32)
    x, values = take((rows.x[:, 0], jnp.hstack(columns(rows))), take(order_of(rows.x[:, 0]), places))
    x, values = split((x, jnp.where(places[:, None] < len(rows.x), values, 0)), LEAF)
    leaves, count = len(x), len(_kernels(geometry, x.dtype)[rows.noise.size > 0]) + 2 * geometry.degree

    block = jnp.maximum(jnp.arange(2 * leaves, dtype=jnp.int32), 1)
    height = jax.lax.clz(block) - jax.lax.clz(jnp.int32(leaves))
    low, high = jax.lax.stop_gradient(
        (x[(block << height) - leaves, 0], x[(block + 1 << height) - leaves - 1, -1])
    )
    # Tied rows need a unit too, for their derivatives. It must be far below any window.
    least = (
        finfo.eps**3 * jax.lax.stop_gradient(jnp.minimum(geometry.tau, geometry.high - geometry.low))
        + finfo.tiny
    )
    centre, unit = low / 2 + high / 2, high / 2 - low / 2 + finfo.eps * jnp.abs(low) + least
    powers = polynomial.powers((x - centre[leaves:, None]) / unit[leaves:, None], count, axis=1)
    bottom = matmul(powers, values).transpose(1, 2, 0)

    # Every step merges all the pairs, and leaves one more level right. So one compiled step serves them all.
    @jax.checkpoint
    def merge(upper: Array, _: None) -> tuple[Array, None]:
        children = Blocks(jnp.concatenate([upper, bottom], axis=2), centre, unit)
        moved = _about(children, jnp.repeat(centre[:leaves], 2), jnp.repeat(unit[:leaves], 2))
        return (moved[:, :, 0::2] + moved[:, :, 1::2]).at[:, :, 0].set(0), None

    upper = jax.lax.scan(merge, jnp.zeros_like(bottom), length=leaves.bit_length() - 1)[0]
    blocks = Blocks(jnp.concatenate([upper, bottom], axis=2), centre, unit)
    return Tree(x, values, blocks, 1 + rows.y.shape[1], 1 + positive)


def _bounds(geometry: Geometry, tree: Tree, x: Array, sharpness: Array) -> Array:
    """For each group of queries, six leaves. They bound an edge, a side, the middle, a side and an edge."""
    ends, leaves = jnp.stack([tree.x[:, 0], tree.x[:, -1]]), len(tree.x)
    end = np.array([1, 0, 1, 0, 1, 0], np.int32)[:, None, None]

    def try_stride(count: Array, stride: Array) -> tuple[Array, None]:
        # The kernel itself finds the window, so a row on its edge counts as it does in a direct sum.
        offset = ends[end, jnp.minimum(count + stride, leaves) - 1] - x[None]
        inside = geometry.kernel.reaches((offset * sharpness[None]) ** 2)
        tests = ((offset < 0) & ~inside)[:2], offset[2:3] <= 0, offset[3:4] < 0, ((offset <= 0) | inside)[4:]
        return jnp.where((count + stride <= leaves) & jnp.concatenate(tests), count + stride, count), None

    strides = jnp.array([leaves >> k for k in range(leaves.bit_length())], np.int32)
    counts = jax.lax.scan(try_stride, jnp.zeros((6, *x.shape), jnp.int32), strides)[0]
    bounds = jnp.where(end[:, 0] == 1, counts.min(axis=2), counts.max(axis=2))
    return jnp.minimum(jax.lax.cummax(bounds, axis=0), bounds[-1:])


def _sides(tree: Tree, first: Array, stop: Array, centre: Array, unit: Array) -> Blocks:
    """The leaves from `first` to `stop` as one block. Each level of the tree gives at most two parts."""
    leaves = len(tree.x)
    level = np.arange(leaves.bit_length(), dtype=np.int32)[:, None, None]
    low, high = -(-(leaves + first[None]) >> level), (leaves + stop[None]) >> level
    block = jnp.concatenate(
        [jnp.where((edge % 2 == 1) & (low < high), b, 0) for edge, b in [(low, low), (high, high - 1)]]
    )
    parts = Blocks(tree.blocks.sums[:, :, block], tree.blocks.centre[block], tree.blocks.unit[block])
    return Blocks(_about(parts, centre[None], unit[None]).sum(axis=2), centre, unit)


def _leaf_moments(plain: int, _: None, geometry: Geometry, group: tuple, leaf: tuple) -> dict:
    (x, sharpness, unit), (rows, values) = group, leaf
    offset = rows[:, :, None] - x[:, None, :]
    kernel = geometry.kernel.of_square(polynomial.bounded(offset * sharpness[:, None, :], 1) ** 2)
    u = polynomial.bounded(offset * (1 / unit)[:, None, :], geometry.degree)
    parts = [(values[:, :, :plain].mT, kernel), (values[:, :, plain:].mT, kernel**2)]
    sums = [
        jnp.stack([matmul(v, w * u**k) for k in range(2 * geometry.degree + 1)], axis=2) for v, w in parts
    ]
    return {"sums": jnp.concatenate(sums, axis=1)}


def _walk(plan: tuple[Array, Array], visit: Callable, totals: list) -> list:
    """Visit each run of leaves, `size` leaves in a step. Three runs belong to each group of queries."""
    (first, counts), size = plan, 64 if platforms.current().width == 1 else 2 * len(plan[0])
    ends, method = jnp.cumsum(counts, dtype=jnp.int32), "compare_all" if size == 64 else "scan_unrolled"

    def step(i: Array, totals: list) -> list:
        item = i * size + jnp.arange(size, dtype=jnp.int32)
        run = jnp.searchsorted(ends, item, side="right", method=method).astype(jnp.int32)
        group, leaf = entries(run // 3), entries((first + counts - ends)[run] + item)
        return visit(totals, {"geometry": WHOLE, "group": group, "leaf": leaf, "sums": group})

    with named_loop("leaves"):
        return jax.lax.fori_loop(jnp.int32(0), -(-ends[-1] // size), step, totals)


def _sums(tree: Tree, geometry: Geometry, batch: Queries, real: Array) -> Sums:
    plain = tree.plain
    top = 2 * geometry.degree
    dtype = batch.x.dtype
    together = min(LEAF, len(real))
    each = jnp.broadcast_arrays(batch.x[:, 0], geometry.sharpness(batch)[:, 0], geometry.unit(batch)[:, 0])
    x, sharpness, unit = group = split(tuple(each), together)
    bounds = _bounds(geometry, *jax.lax.stop_gradient((tree, x, sharpness)))
    bounds = jnp.where(real[None, ::together], bounds, 0)

    inputs = {"geometry": geometry, "group": group, "leaf": (tree.x, tree.values)}
    start = jnp.zeros((len(x), tree.values.shape[2], top + 1, together), dtype)
    plan = bounds[0::2].T.ravel(), (bounds[1::2] - bounds[0::2]).T.ravel()
    near = sweep(_walk, plan, functools.partial(_leaf_moments, plain), inputs, {"sums": start})[
        "sums"
    ].transpose(2, 1, 0, 3)

    # A side's sums are taken about the nearest query, so that moving them to the others cancels nothing.
    window = geometry.kernel.support / sharpness
    centre, least = jax.lax.stop_gradient(
        (jnp.stack([x.min(axis=1), x.max(axis=1)]), window.min(axis=1)[None])
    )
    sides = _sides(tree, bounds[1:5:2], bounds[2:5:2], centre, least)
    sums = _about(jax.tree.map(lambda leaf: leaf[..., None], sides), x[None], window[None])

    def weigh(sums: Array, kernel: np.ndarray) -> tuple[Array, Array]:
        """Both sides' Σ kernel · uᵏ, and the same with no cancellation, which bounds its rounding."""
        signed = (kernel[:, None] * np.array([-1, 1], dtype) ** np.arange(len(kernel))[:, None]).astype(dtype)
        terms = (
            jnp.stack([sums[k : k + len(kernel)] for k in range(top + 1)])
            * signed[None, :, None, :, None, None]
        )
        return terms.sum(axis=(1, 3)), jnp.abs(terms).sum(axis=(1, 3))

    pairs = zip((sums[:, :plain], sums[:, plain:]), _kernels(geometry, dtype), strict=True)
    far, size = (
        jnp.concatenate(parts, axis=1)
        for parts in zip(*(weigh(s, k) for s, k in pairs if s.size), strict=True)
    )
    scale = polynomial.powers(polynomial.bounded(window / unit, geometry.degree), top + 1)[:, None]
    sums, size = (jax.lax.collapse(a, 2, 4) for a in (near + far * scale, size * scale))
    weights = np.delete(np.arange(sums.shape[1]), range(tree.weights, plain))
    error = 4 * jnp.finfo(dtype).eps * jax.lax.stop_gradient(size[::2, weights])
    return Sums(
        sums[:, weights], sums[: geometry.degree + 1, tree.weights : plain], for_each_term(geometry, error)
    )
