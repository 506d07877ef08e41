"""Boxes about one bandwidth wide, laid out in a table of fixed size around wherever the queries are."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import platforms
from ..._core.flow import named_loop
from ..._core.sweep import entries

REACH = 10  # A row more boxes away than this weighs under e⁻⁵⁰.
_ANCHORS = 16
_WIDTH_BITS = 7  # A width this round makes a point's place in its box exact, at any origin.


class Layout(NamedTuple):
    """On each axis, the table holds the cells within `radius` of an anchor, with the gaps between closed."""

    width: Array  # (d,)
    anchors: Array  # (d, anchors) cells, in order
    slots: Array  # their places in the table
    radius: Array  # (d,)
    low: Array  # (d,) no query outside these is served
    high: Array


def lay_out(tau: Array, rows: Array, queries: Array, live: Array, side: int, axes: tuple[str, ...]) -> Layout:
    """A table with `side` boxes on each axis, anchored at quantiles of the queries."""
    tau, rows, queries = jax.lax.stop_gradient((tau, rows, queries))
    picks = (np.arange(16 * _ANCHORS) * (np.sqrt(5) - 1) / 2 % 1).astype(rows.dtype) * live.sum().astype(
        rows.dtype
    )
    anchors = jnp.sort(queries[picks.astype(jnp.int32)], axis=0)[8::16].T

    # Where the data span less than τ, boxes that wide would not resolve a slope.
    near = (rows > (anchors[:, 0] - 40 * tau)[None]) & (rows < (anchors[:, -1] + 40 * tau)[None])
    low = jax.lax.pmin(jnp.minimum(jnp.where(near, rows, jnp.inf).min(axis=0), anchors[:, 0]), axes)
    high = jax.lax.pmax(jnp.maximum(jnp.where(near, rows, -jnp.inf).max(axis=0), anchors[:, -1]), axes)
    narrow = (high > low) & (2 * (high - low) < tau)
    mantissa, exponent = jnp.frexp(jnp.where(narrow, 2 * (high - low), tau))
    width = jnp.ldexp(jnp.ceil(mantissa * 2**_WIDTH_BITS), exponent - _WIDTH_BITS)

    limit = 2.0 ** (jnp.finfo(width.dtype).nmant - _WIDTH_BITS)  # Beyond this, cells are not exact.
    anchors = jnp.clip(jnp.floor(anchors / width[:, None]), -limit, limit)
    radii = np.floor((side - 1) / 2 * 0.9 ** np.arange(28)).astype(width.dtype)[None, :, None]
    steps = jnp.minimum(jnp.diff(anchors, prepend=anchors[:, :1])[:, None, :], 2 * radii + 1)
    slots = radii + jnp.cumsum(steps, axis=2)
    best = jnp.argmax(slots[:, :, -1] + radii[:, :, 0] < side, axis=1)
    low, high = jnp.where(narrow, high - width, -limit * width), jnp.where(narrow, low + width, limit * width)
    return Layout(width, anchors, slots[np.arange(len(tau)), best], jnp.asarray(radii)[0, best, 0], low, high)


def _cells(layout: Layout, x: Array) -> Array:
    return jnp.floor(jax.lax.stop_gradient(x) / jnp.expand_dims(layout.width, range(x.ndim - 1)))


def find_boxes(layout: Layout, x: Array, side: int, served: Array | None = None) -> Array:
    """Each point's box, or the count of boxes if it has none. Queries need every box within reach too."""
    box, found = jnp.zeros(len(x), jnp.int32), True if served is None else served
    for j, cell in enumerate(_cells(layout, x).T):
        radius, slot = layout.radius[j] - (0 if served is None else REACH + 1), jnp.full_like(cell, -1)
        for anchor, place in zip(layout.anchors[j], layout.slots[j], strict=True):
            slot = jnp.where(jnp.abs(cell - anchor) <= radius, cell - anchor + place, slot)
        found &= slot >= 0
        found &= True if served is None else (x[:, j] >= layout.low[j]) & (x[:, j] <= layout.high[j])
        box = box * side + slot.astype(jnp.int32)
    return jnp.where(found, box, side ** x.shape[1])


def position(layout: Layout, x: Array, cell: Array) -> Array:
    """Where points (chunks, size, d) lie in their chunk's cell, from −1 to 1, as (d, chunks, size)."""
    width = layout.width[:, None, None]
    # Padding lies at zero, which may be far outside.
    return (
        jnp.clip(2 * (jnp.moveaxis(x, 2, 0) - cell.T[:, :, None] * width) - width, -2 * width, 2 * width)
        / width
    )


def each_chunk(
    size: int, together: int, plan: tuple, places: Callable, visit: Callable, totals: list
) -> list:
    """Visit the points of each box, `size` in a chunk and `together` chunks in a step."""
    layout, x, box, order, ends = plan
    side = round((len(ends) - 1) ** (1 / x.shape[1]))
    chunks = (_one_by_one if platforms.current().serial else _all_at_once)(size, together, box, order, ends)

    def step(state: tuple[Array, list]) -> tuple[Array, list]:
        start, stop = chunks(state[0])
        place, first = start[:, None] + jnp.arange(size, dtype=jnp.int32)[None, :], order[start]
        points = jnp.where(place < stop[:, None], order[place], len(x))
        strides = side ** np.arange(x.shape[1], dtype=np.int32)[None, ::-1]
        corner = jax.lax.rem(jax.lax.div(*jnp.broadcast_arrays(box[first, None], strides)), jnp.int32(side))
        return stop[-1], visit(
            state[1], places(entries(points), corner, start), (_cells(layout, x[first]), points < len(x))
        )

    with named_loop("chunks"):
        return jax.lax.while_loop(lambda state: state[0] < ends[-2], step, (jnp.int32(0), totals))[1]


def _one_by_one(size: int, together: int, box: Array, order: Array, ends: Array) -> Callable:
    """From a place in the order, where each of the next chunks starts and stops."""

    def next_chunk(start: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        stop = jnp.minimum(jnp.minimum(start + size, ends[-2]), ends[box[order[start]]])
        return stop, (start, stop)

    return lambda done: jax.lax.scan(next_chunk, done, length=together)[1]


def _all_at_once(size: int, together: int, box: Array, order: Array, ends: Array) -> Callable:
    """The same from a running count of the chunks, since a GPU would launch a kernel for each."""
    place, firsts = jnp.arange(len(order), dtype=jnp.int32), jnp.pad(ends, (1, 0))
    count = jnp.cumsum((place - firsts[box[order]]) % size == 0, dtype=jnp.int32)

    def chunks(done: Array) -> tuple[Array, Array]:
        wanted = count[done] + jnp.arange(together + 1, dtype=jnp.int32)
        edges = jnp.minimum(jnp.searchsorted(count, wanted, method="scan_unrolled"), ends[-2])
        return edges[:-1], edges[1:]

    return chunks
