"""A span's radius: each query's distance to its k-th nearest row, ties included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import platforms
from .._core.checks import is_concrete
from .._core.compiled import jit
from .._core.sorting import gather, order_of
from .._core.types import Numbers
from .batches import Order, empty_totals, for_each_row, in_batches, padded, power_of_two
from .distances import plain_distances
from .geometry import Geometry, Queries
from .kernels import safe_sqrt

_RING = 32  # neighbouring queries that share one ring of rows


def kth_distance(
    geometry: Geometry, rows: Numbers, number: Numbers | None, queries: Queries, k: Numbers
) -> Numbers:
    """The radius, in units of `geometry.tau`, among the rows that a query sees.

    k is a number, or with `causal` one for each query. A row whose `number` is negative only pads a shard.
    """
    m, e = rows.shape
    whole = not (geometry.causal or geometry.axes)
    if whole and e == 1:
        left_out = None
        if geometry.leave_out:
            left_out = queries.number
        at = queries.at[:, 0], left_out
        return _on_a_line(at, padded(rows[:, 0]), np.int32(m), np.int32(k)) / geometry.tau[0]
    on_cpu = is_concrete(rows, queries, geometry) and platforms.current().name == "cpu"
    if whole and on_cpu and not geometry.leave_out:
        return _by_selection(rows, queries.at, 1 / geometry.tau, k)

    q = len(queries.x)
    if geometry.causal:
        each = queries, k
        shared: tuple = geometry, rows, number, None
    else:
        each = queries, None
        shared = geometry, rows, number, np.int32(k)
    radii = empty_totals(jax.ShapeDtypeStruct((q,), rows.dtype), rows, queries, geometry)

    def size() -> int:
        return max(1, min(platforms.current().room // power_of_two(8 * m), power_of_two(q)))

    return in_batches(_by_bisection, shared, each, size, radii, threads=True)


@for_each_row()
def _on_a_line(queries: tuple[Array, Array | None], rows: Array, m: Array, k: Array) -> Array:
    """The k nearest of the first m rows form a window, which slides on as the query passes its middle."""
    at, own = queries
    places = jnp.arange(len(rows), dtype=jnp.int32)
    x = gather(rows, order_of(jnp.where(places < m, rows, jnp.inf)))

    def radius(k: Array) -> Array:
        middles = jnp.where(places + k < m, x / 2 + gather(x, places + k) / 2, jnp.inf)
        first = _count_below(middles, at)
        # The middles are rounded, so the windows on either side are tried too.
        starts = (jnp.clip(first + step, 0, m - k) for step in (-1, 0, 1))
        radii = [jnp.maximum(at - gather(x, start), gather(x, start + k - 1) - at) for start in starts]
        return functools.reduce(jnp.minimum, radii)

    found = radius(k)
    if own is None:
        return found
    # If the row that a query leaves out is among the k nearest, one more is taken.
    return jnp.where(jnp.abs(gather(rows, own) - at) <= found, radius(jnp.minimum(k + 1, m)), found)


def _count_below(ordered: Array, values: Array) -> Array:
    """`jnp.searchsorted`, which a newer JAX makes a primitive that the interpreter cannot run."""

    def try_stride(count: Array, stride: Array) -> tuple[Array, None]:
        further = count + stride
        passed = (further <= len(ordered)) & (gather(ordered, further - 1) < values)
        return jnp.where(passed, further, count), None

    strides = 2 ** np.arange(len(ordered).bit_length(), dtype=np.int32)[::-1]
    return jax.lax.scan(try_stride, jnp.zeros(len(values), jnp.int32), jnp.asarray(strides))[0]


def _by_selection(rows: np.ndarray, queries: np.ndarray, metric: np.ndarray, k: int) -> np.ndarray:
    """NumPy selects dozens of times faster than XLA on a CPU."""
    from scipy.spatial import KDTree, distance  # slow to load, and seldom needed

    origin = np.median(rows, axis=0).astype(float)
    if 40 * k < len(rows):
        kth = KDTree((rows - origin) * metric).query((queries - origin) * metric, [k], workers=-1)[1][:, 0]
        return np.linalg.norm((rows[kth] - queries) * metric, axis=1)

    rows64 = rows.astype(float)
    weights = metric.astype(float) ** 2

    def distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
        return distance.cdist(points, others, "euclidean", w=weights)

    def select(_: None, batch: np.ndarray, real: np.ndarray) -> np.ndarray:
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

    order = Order(KDTree((queries - origin) * metric).indices)
    return in_batches(
        select, None, queries, lambda: _RING, np.zeros(len(queries), rows.dtype), order, threads=True
    )


@jit
def _by_bisection(shared: tuple, batch: tuple[Queries, Array | None], real: Array) -> Array:
    """Find the k-th smallest square bit by bit: floats above zero sort as their bits do."""
    geometry, rows, number, k = shared
    queries, own_k = batch
    if k is None:
        k = own_k
    axes = geometry.axes
    squares = plain_distances(rows.T, queries.at.T, geometry.sharpness(queries).T)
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
    total = jnp.sum(jnp.where(hit, squares, 0), axis=0)
    count = jnp.sum(hit, axis=0, dtype=squares.dtype)
    mean = jax.lax.psum(total, axes) / jnp.maximum(jax.lax.psum(count, axes), 1)
    return safe_sqrt(jnp.where(jnp.isfinite(square), square, 0) + (mean - jax.lax.stop_gradient(mean)))
