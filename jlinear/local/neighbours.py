"""Which points lie near each other: an order that makes tiles compact, and nearest-neighbour radii."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import namespace
from .._core.threads import on_cpu
from .batches import in_batches, in_order
from .kernels import safe_sqrt, squared_distances


def spatial_order(points: Any, metric: Any, tile: int) -> Any:
    """The order of a k-d tree's leaves, in which each run of `tile` points fills a small box."""
    xp = namespace(points, metric)
    if xp is np and points.shape[1] == 1:
        return np.argsort(points[:, 0])
    if len(points) <= tile:
        return xp.arange(len(points))
    if xp is jnp:
        return _traced_order(*jax.lax.stop_gradient((points, metric)), tile)

    def halve(index: np.ndarray) -> list[np.ndarray]:
        if len(index) <= tile:
            return [index]
        sample = points[index[:: len(index) // 64 + 1]]
        axis = np.argmax(np.ptp(sample, axis=0) * metric)
        middle = -(-len(index) // tile) // 2 * tile
        index = index[np.argpartition(points[index, axis], middle)]
        return halve(index[:middle]) + halve(index[middle:])

    return np.concatenate(halve(np.arange(len(points))))


def _traced_order(points: Array, metric: Array, tile: int) -> Array:
    """The same tree, a level at a time: every group of tiles is sorted along its widest axis."""
    n, tiles = len(points), -(-len(points) // tile)
    index = jnp.arange(n, dtype=jnp.int32)
    levels = 1 if points.shape[1] == 1 else (tiles - 1).bit_length()
    groups = jnp.asarray((np.arange(tiles) << np.arange(levels)[:, None]) // tiles, jnp.int32)

    def sort_level(order: Array, group_of_tile: Array) -> tuple[Array, None]:
        group, placed = group_of_tile[index // tile], points[order]
        extent = jax.ops.segment_max(placed, group, tiles) - jax.ops.segment_min(placed, group, tiles)
        key = placed[index, jnp.argmax(extent * metric[None, :], axis=1).astype(jnp.int32)[group]]
        return jax.lax.sort((group, key, order), num_keys=2)[2], None

    return jax.lax.scan(sort_level, index, groups)[0]


def kth_distance(rows: Any, queries: Any, metric: Any, k: int, axes: Any = (), counted: Any = None) -> Any:
    """Each query's distance to its k-th nearest row, ties included.

    Traced rows may be split over mesh `axes`, with padding that is not `counted`.
    """
    traced = namespace(rows, queries, metric) is jnp
    if not traced and rows.shape[1] == 1:
        return _on_a_line(np.sort(rows[:, 0]), queries[:, 0], k) * metric[0]
    if traced or not on_cpu():
        most = 2 ** max((20 if on_cpu() else 27) - len(rows).bit_length(), 0)
        rows = jnp.asarray(rows)
        return in_batches(
            lambda batch: _by_bisection(rows, batch, metric, k, axes, counted), queries, most, 1
        )
    return _by_selection(rows, queries, metric, k)


def _on_a_line(rows: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """The k nearest are a window of the sorted rows, which slides on as the query passes its middle."""
    first = np.searchsorted((rows[: len(rows) - k] + rows[k:]) / 2, queries)
    # The midpoints are rounded, so the windows on either side are tried too.
    starts = (np.clip(first + step, 0, len(rows) - k) for step in (-1, 0, 1))
    return np.min([np.maximum(queries - rows[s], rows[s + k - 1] - queries) for s in starts], axis=0)


def _by_selection(rows: np.ndarray, queries: np.ndarray, metric: np.ndarray, k: int) -> np.ndarray:
    from scipy.spatial import KDTree, distance  # slow to load, and seldom needed

    if 40 * k < len(rows):
        centre = np.median(rows, axis=0).astype(float)
        tree = KDTree((rows - centre) * metric)
        kth = tree.query((queries - centre) * metric, [k], workers=-1)[1][:, 0]
        return np.linalg.norm((rows[kth] - queries) * metric, axis=1)

    rows64, weights = rows.astype(float), metric.astype(float) ** 2
    size = min(max(2**22 // len(rows), 1), 32)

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

    order = spatial_order(queries, metric, size)
    return in_order(lambda ordered: in_batches(select, ordered, size, threads=True), queries, order)


@functools.partial(jax.jit, static_argnames="axes")
def _by_bisection(
    rows: Array, queries: Array, metric: Array, k: Array, axes: Any, counted: Array | None
) -> Array:
    """Find the k-th smallest square bit by bit: floats above zero sort as their bits do."""
    squares = squared_distances(rows.T, queries.T, metric, jnp.ones_like(queries[:, 0]))
    squares = squares if counted is None else jnp.where(counted[:, None], squares, jnp.inf)
    width = 8 * squares.dtype.itemsize
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(squares), jnp.dtype(f"int{width}"))

    def try_bit(found: Array, bit: Array) -> tuple[Array, None]:
        below = jnp.sum(bits < (found | bit)[None, :], axis=0, dtype=jnp.int32)
        return jnp.where(jax.lax.psum(below, axes) < k, found | bit, found), None

    each_bit = jnp.asarray(1 << np.arange(width - 2, -1, -1), bits.dtype)
    found, _ = jax.lax.scan(try_bit, jnp.zeros_like(bits[0]), each_bit)
    # Reading the value from the rows that have it gives the radius its derivative.
    hit = bits == found[None, :]
    total, count = jnp.sum(jnp.where(hit, squares, 0), axis=0), jnp.sum(hit, axis=0, dtype=squares.dtype)
    mean = jax.lax.psum(total, axes) / jax.lax.psum(count, axes)
    square = jax.lax.bitcast_convert_type(found, squares.dtype) + (mean - jax.lax.stop_gradient(mean))
    return safe_sqrt(square)
