"""Boxes about one bandwidth wide, laid out in a table of fixed size around wherever the queries are.

A *cell* is a box's number on one axis, counted from x = 0. The data may span far more cells than the table
has. So the table keeps only those near an *anchor*, which is the cell of a quantile of the queries.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import platforms
from ..._core.flow import named_loop
from ..._core.fusions import extremes
from ..._core.sorting import gather, group_keys
from ..._core.sweep import entries
from ..batches import take

REACH = 10  # A row more boxes away than this weighs under e⁻⁵⁰.
_ANCHORS = 16  # quantiles of the queries, around which the table has its boxes
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples sample the queries evenly, whatever their period.
_FAR = 40  # bandwidths, beyond which a Gaussian weight underflows
_RADII = 0.9 ** np.arange(28)  # those that are tried, as shares of half the table
_WIDTH_BITS = 7  # A width this round makes a point's place in its box exact, at any origin.


class Layout(NamedTuple):
    """On each axis, the table holds the cells within `radius` of an anchor, with the gaps between closed."""

    width: Array  # (d,)
    anchors: Array  # (d, anchors) cells, in order
    slots: Array  # their places in the table
    radius: Array  # (d,)
    low: Array  # (d,) no query outside these is served
    high: Array


class Boxed(NamedTuple):
    """Points, grouped by their boxes."""

    layout: Layout
    x: Array
    box: Array  # each point's, where the last stands for those outside the table
    order: Array
    ends: Array  # where each box ends in that order
    visited: Array  # how many points to visit

    @classmethod
    def of(cls, layout: Layout, x: Array, box: Array, side: int) -> "Boxed":
        order, ends = group_keys(box, side ** x.shape[1] + 1)
        return cls(layout, x, box, order, ends, ends[-2])

    @property
    def side(self) -> int:
        return round((len(self.ends) - 1) ** (1 / self.x.shape[1]))


def lay_out(
    tau: Array, rows: Array, queries: Array, wanted: Array | None, side: int, axes: tuple[str, ...]
) -> Layout:
    """A table with `side` boxes on each axis, anchored at quantiles of the queries. The wanted come first."""
    tau, rows, queries = jax.lax.stop_gradient((tau, rows, queries))
    finfo = jnp.finfo(rows.dtype)
    count: int | Array = len(queries)
    if wanted is not None:
        count = jnp.argmin(jnp.append(wanted, False)).astype(rows.dtype)
    shares = (np.arange(_ANCHORS**2) * _GOLDEN % 1).astype(rows.dtype)
    sample = gather(queries, (shares * count).astype(np.int32))
    anchors = jnp.sort(sample, axis=0)[_ANCHORS // 2 :: _ANCHORS].T

    # Where the data span less than τ, boxes that wide would not resolve a slope.
    first = anchors[None, :, 0]
    last = anchors[None, :, -1]
    is_near = (rows > first - _FAR * tau[None]) & (rows < last + _FAR * tau[None])
    low, high = extremes(jnp.where(is_near, rows, first))
    low = jax.lax.pmin(jnp.minimum(low, first[0]), axes)
    high = jax.lax.pmax(jnp.maximum(high, last[0]), axes)
    narrow = (high > low) & (2 * (high - low) < tau)
    width = jnp.where(narrow, 2 * (high - low), tau)
    width = jax.lax.reduce_precision(width * (1 + 2.0**-_WIDTH_BITS), finfo.nexp, _WIDTH_BITS - 1)

    # Take the largest radius at which the cells around all the anchors fit in the table.
    limit = 2.0 ** (finfo.nmant - _WIDTH_BITS)  # Beyond this, cells are not exact.
    anchors = jnp.clip(jnp.floor(anchors / width[:, None]), -limit, limit)
    gaps = jnp.diff(anchors, prepend=anchors[:, :1])
    radii = np.floor((side - 1) / 2 * _RADII).astype(width.dtype)
    lengths = jnp.minimum(gaps[:, None, :], 2 * radii[None, :, None] + 1).sum(axis=2) + 2 * radii[None, :]
    radius = jnp.where(lengths < side, radii[None, :], 0).max(axis=1, keepdims=True)
    slots = radius + jnp.cumsum(jnp.minimum(gaps, 2 * radius + 1), axis=1)

    least = jnp.where(narrow, high - width, -limit * width)
    most = jnp.where(narrow, low + width, limit * width)
    return Layout(width, anchors, slots, radius[:, 0], least, most)


def _cells(layout: Layout, x: Array) -> Array:
    return jnp.floor(jax.lax.stop_gradient(x) / jnp.expand_dims(layout.width, range(x.ndim - 1)))


def find_boxes(layout: Layout, x: Array, side: int, served: Array | bool | None = None) -> Array:
    """Each point's box, or the count of boxes if it has none. Queries need every box within reach too."""
    box = jnp.zeros(len(x), jnp.int32)
    found: Array | bool = True
    margin = 0
    if served is not None:
        found = served
        margin = REACH + 1

    for j, cell in enumerate(_cells(layout, x).T):
        radius = layout.radius[j] - margin
        slot = jnp.full_like(cell, -1)
        for anchor, place in zip(layout.anchors[j], layout.slots[j], strict=True):
            slot = jnp.where(jnp.abs(cell - anchor) <= radius, cell - anchor + place, slot)
        found &= slot >= 0
        if served is not None:
            found &= (x[:, j] >= layout.low[j]) & (x[:, j] <= layout.high[j])
        box = box * side + slot.astype(jnp.int32)
    return jnp.where(found, box, side ** x.shape[1])


def position(layout: Layout, x: Array, cell: Array) -> Array:
    """Where points (chunks, size, d) lie in their chunk's cell, from −1 to 1, as (d, chunks, size)."""
    width = layout.width[:, None, None]
    offset = jnp.moveaxis(x, 2, 0) - cell.T[:, :, None] * width
    # Padding lies at zero, which may be far outside.
    return jnp.clip(2 * offset - width, -2 * width, 2 * width) / width


def each_chunk(
    size: int, together: int, points: Boxed, places: Callable, visit: Callable, totals: list
) -> list:
    """Visit the points of each box, `size` in a chunk and `together` chunks in a step."""
    n, d = points.x.shape
    if platforms.current().serial:
        chunks = _one_by_one(size, together, points)
    else:
        chunks = _all_at_once(size, together, points)
    strides = points.side ** np.arange(d, dtype=np.int32)[None, ::-1]

    def step(state: tuple[Array, list]) -> tuple[Array, list]:
        done, totals = state
        start, stop = chunks(done)
        place = start[:, None] + jnp.arange(size, dtype=jnp.int32)[None, :]
        real = place < stop[:, None]
        index = gather(points.order, place)
        box, x = take((points.box, points.x), index[:, 0])
        corner = jax.lax.rem(jax.lax.div(*jnp.broadcast_arrays(box[:, None], strides)), np.int32(points.side))
        parts = places(entries(jnp.where(real, index, n)), corner, start)
        return stop[-1], visit(totals, parts, (_cells(points.layout, x), real))

    with named_loop("chunks"):
        return jax.lax.while_loop(lambda state: state[0] < points.visited, step, (jnp.int32(0), totals))[1]


def _one_by_one(size: int, together: int, points: Boxed) -> Callable:
    """From a place in the order, where each of the next chunks starts and stops."""

    def next_chunk(start: Array, _: None) -> tuple[Array, Array]:
        end_of_box = gather(points.ends, gather(points.box, gather(points.order, start)))
        stop = jnp.minimum(jnp.minimum(start + size, points.visited), end_of_box)
        return stop, start

    def chunks(done: Array) -> tuple[Array, Array]:
        _, edges = jax.lax.scan(next_chunk, done, length=together + 1)
        return edges[:-1], edges[1:]

    return chunks


def _all_at_once(size: int, together: int, points: Boxed) -> Callable:
    """The same from a running count of the chunks, since a GPU would launch a kernel for each."""
    place = jnp.arange(len(points.order), dtype=jnp.int32)
    first_of_box = gather(jnp.pad(points.ends, (1, 0)), gather(points.box, points.order))
    number = jnp.cumsum((place - first_of_box) % size == 0, dtype=jnp.int32)

    def chunks(done: Array) -> tuple[Array, Array]:
        wanted = gather(number, done) + jnp.arange(together + 1, dtype=jnp.int32)
        edges = jnp.minimum(jnp.searchsorted(number, wanted, method="scan_unrolled"), points.visited)
        return edges[:-1], edges[1:]

    return chunks
