"""A span's radius: each query's distance to its k-th nearest row, ties included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import platforms
from .._core.compiled import jit
from .._core.precision import Numbers, namespace
from .._core.sorting import order_of
from .batches import in_batches
from .geometry import Geometry, Queries, plain_distances
from .kernels import safe_sqrt


def kth_distance(
    geometry: Geometry, rows: Numbers, number: Numbers | None, queries: Queries, k: Numbers
) -> Numbers:
    """The radius, in units of `geometry.tau`, among the rows that a query sees.

    k is a number, or with `causal` one for each query. A row whose `number` is negative only pads a shard.
    """
    xp, at, metric = namespace(rows, queries, geometry.tau), queries.at, 1 / geometry.tau
    whole = not (geometry.causal or geometry.axes)
    if whole and rows.shape[1] == 1:
        x = np.sort(rows[:, 0]) if xp is np else jnp.asarray(rows)[order_of(rows[:, 0]), 0]
        radius = _on_a_line(x, at[:, 0], k)
        if geometry.leave_out and k < len(
            x
        ):  # If the query's own row is among the k nearest, one more is taken.
            own = xp.abs(xp.asarray(rows)[queries.number, 0] - at[:, 0])
            radius = xp.where(own <= radius, _on_a_line(x, at[:, 0], k + 1), radius)
        return radius * metric[0]
    if whole and xp is np and platforms.current().name == "cpu" and not geometry.leave_out:
        return _by_selection(rows, at, metric, k)
    each = jax.tree.map(xp.asarray, (queries, xp.broadcast_to(xp.asarray(k, np.int32), len(at))))
    return in_batches(lambda batch: _by_bisection(geometry, rows, number, *batch), each, 8 * len(rows))


def _on_a_line(rows: Numbers, queries: Numbers, k: int) -> Numbers:
    """The k nearest are a window of the sorted rows, which slides on as the query passes its middle."""
    xp = namespace(rows, queries)
    first = xp.searchsorted(rows[: len(rows) - k] / 2 + rows[k:] / 2, queries)
    # The midpoints are rounded, so the windows on either side are tried too.
    starts = (xp.clip(first + step, 0, len(rows) - k) for step in (-1, 0, 1))
    return functools.reduce(
        xp.minimum, [xp.maximum(queries - rows[s], rows[s + k - 1] - queries) for s in starts]
    )


def _by_selection(rows: np.ndarray, queries: np.ndarray, metric: np.ndarray, k: int) -> np.ndarray:
    """NumPy selects dozens of times faster than XLA on a CPU."""
    from scipy.spatial import KDTree, distance  # slow to load, and seldom needed

    origin = np.median(rows, axis=0).astype(float)
    if 40 * k < len(rows):
        kth = KDTree((rows - origin) * metric).query((queries - origin) * metric, [k], workers=-1)[1][:, 0]
        return np.linalg.norm((rows[kth] - queries) * metric, axis=1)

    rows64, weights = rows.astype(float), metric.astype(float) ** 2

    def distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
        return distance.cdist(points, others, "euclidean", w=weights)

    def select(batch: np.ndarray) -> np.ndarray:
        """A radius changes no faster than its query moves, so only a ring of rows can be the k-th."""
        centre = batch.mean(axis=0, keepdims=True)
        around = distances(centre, rows64)[0]
        radius = float(np.partition(around, k - 1)[k - 1])
        margin = 2.001 * float(distances(centre, batch).max()) + 1e-9 * radius
        inside = around < radius - margin
        ring = distances(batch, rows64.compress(~inside & (around <= radius + margin), axis=0))
        rank = k - 1 - np.count_nonzero(inside)
        ring.partition(rank, axis=1)
        return ring[:, rank].astype(rows.dtype)

    order, radii = KDTree((queries - origin) * metric).indices, np.empty(len(queries), rows.dtype)
    radii[order] = in_batches(select, queries[order], len(rows), 32)
    return radii


@jit
def _by_bisection(geometry: Geometry, rows: Array, number: Array | None, queries: Queries, k: Array) -> Array:
    """Find the k-th smallest square bit by bit: floats above zero sort as their bits do."""
    squares, axes = plain_distances(rows.T, queries.at.T, geometry.sharpness(queries).T), geometry.axes
    if number is not None:
        seen = queries.number is None or geometry.sees(queries.number[None, :], number[:, None])
        squares = jnp.where((number >= 0)[:, None] & seen, squares, jnp.inf)
    width = 8 * squares.dtype.itemsize
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(squares), jnp.dtype(f"int{width}"))

    def try_bit(found: Array, bit: Array) -> tuple[Array, None]:
        below = jnp.sum(bits < (found | bit)[None, :], axis=0, dtype=jnp.int32)
        return jnp.where(jax.lax.psum(below, axes) < k, found | bit, found), None

    each_bit = jnp.asarray(1 << np.arange(width - 2, -1, -1), bits.dtype)
    found, _ = jax.lax.scan(try_bit, jnp.zeros_like(bits[0]), each_bit)
    # Reading the value from the rows that have it gives the radius its derivative.
    square = jax.lax.bitcast_convert_type(found, squares.dtype)
    # XLA may work the squares out again, and round them differently.
    hit = jnp.abs(squares - square[None, :]) <= 16 * jnp.finfo(square.dtype).eps * square[None, :]
    hit &= jnp.isfinite(square)[None, :]
    total, count = jnp.sum(jnp.where(hit, squares, 0), axis=0), jnp.sum(hit, axis=0, dtype=squares.dtype)
    mean = jax.lax.psum(total, axes) / jnp.maximum(jax.lax.psum(count, axes), 1)
    return safe_sqrt(jnp.where(jnp.isfinite(square), square, 0) + (mean - jax.lax.stop_gradient(mean)))
