"""The rows cut into compact tiles, and one query's sums over just those tiles that matter to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import platforms
from ..._core.compiled import jit
from ..._core.sweep import WHOLE, entries, sweep, zeros
from ..batches import each_flagged, pad, power_of_two, split, take
from ..geometry import Geometry, Queries, Sample, plain_distances
from ..ordering import spatial_order
from .method import OverRows


class Tiles(NamedTuple):
    """Which rows each tile holds, and a summary of them."""

    rows: Array  # (tiles, size), which runs past the last row to fill the last tile
    low: Array  # (tiles, e) their box
    high: Array
    mass: Array  # (tiles,) the total weight of the light ones
    peak: Array  # the greatest weight


class Anchor(NamedTuple):
    """A query's heaviest row, or one nearly as heavy."""

    log_weight: Array
    x: Array
    shift: Array  # its u², which Gaussian weights have subtracted so that they cannot all underflow
    gain: Array  # what that multiplies them by


def tile_sizes(terms: int, platform: platforms.Platform) -> tuple[int, int]:
    """Rows and queries in a tile. A polynomial with many terms has many moments, so its tiles are smaller."""
    most = 4 * platform.room // power_of_two(terms**2)
    return min(platform.tile[0], most), min(platform.tile[1], most)


def merged(tiles: Tiles, size: int, rows: int) -> Tiles:
    """Tiles of up to `size` rows. Neighbours in the order lie together, so their boxes stay compact."""
    count = min(max(size // tiles.rows.shape[1], 1), len(tiles.rows))
    if count == 1:
        return tiles
    length = -(-len(tiles.rows) // count) * count
    index = jnp.pad(tiles.rows, ((0, length - len(tiles.rows)), (0, 0)), constant_values=rows)
    low, high, mass, peak = split((*pad(tiles[1:3], length), *pad(tiles[3:], length, "constant")), count)
    return Tiles(index.reshape(len(low), -1), low.min(1), high.max(1), mass.sum(1), peak.max(1))


def compact_order(geometry: Geometry, queries: Queries, at: Array, live: Array, tile: int) -> Array:
    """An order for tiles of rows or queries. Splitting stops once it would spare no work."""
    enough = 0.0 if queries.radius is not None else min(8.0, geometry.kernel.support / 2)
    return spatial_order(at, 1 / geometry.tau, live, tile, enough)


@jit
def make_tiles(geometry: Geometry, rows: Sample, queries: Queries, live: Array | None) -> Tiles:
    """Tiles of a CPU's size, from which any platform's are `merged`."""
    geometry, rows, m = *jax.lax.stop_gradient((geometry, rows)), len(rows.x)
    size = min(tile_sizes(geometry.terms, platforms.CPU)[0], m)
    order = compact_order(geometry, queries, rows.at, jnp.ones(m, bool), size)
    length = -(-m // size) * size
    at, light, weights = split(take((rows.at, rows.light, rows.weights), pad(order, length)), size)
    order = jnp.pad(order, (0, length - m), constant_values=m)
    return Tiles(split(order, size), at.min(axis=1), at.max(axis=1), light.sum(axis=1), weights.max(axis=1))


def nearest_corners(tiles: Tiles, low: Array, high: Array, sharpness: Array) -> Array:
    """For each tile, a lower bound on u² between its box and the box from `low` to `high`."""
    gaps = jnp.maximum(jnp.maximum(tiles.low - high[None, :], low[None, :] - tiles.high), 0)
    u2 = jnp.sum((gaps * sharpness[None, :]) ** 2, axis=1) * (1 - 64 * jnp.finfo(gaps.dtype).eps)
    return jax.lax.stop_gradient(jnp.minimum(u2, jnp.finfo(u2.dtype).max ** 0.89))


def _distances(geometry: Geometry, query: Queries, rows: Sample) -> tuple[Array, Array | bool]:
    """Each row's u², and whether the query sees it."""
    u2 = plain_distances(rows.at.T, query.at[:, None], geometry.sharpness(query)[:, None])[:, 0]
    return u2, query.number is None or geometry.sees(query.number, rows.number)


def _shifted_kernel(geometry: Geometry, anchor: Anchor, u2: Array) -> Array:
    if not geometry.kernel.separable:
        return geometry.kernel.of_square(u2)
    finfo, excess = jnp.finfo(u2.dtype), u2 - anchor.shift
    excess -= jax.lax.stop_gradient(jnp.where(jnp.abs(excess) < 4 * finfo.eps * anchor.shift, excess, 0))
    # A row without weight may be far nearer than the anchor, where the shifted kernel would overflow.
    log_weight = jnp.minimum(-geometry.kernel.rate(u2.dtype) * excess / 2, np.log(finfo.max).item() / 2)
    return geometry.kernel.peak(u2.dtype) * jnp.exp(log_weight)


def relative_weights(geometry: Geometry, query: Queries, anchor: Anchor, rows: Sample) -> Array:
    """The kernel's weight of each row at one query, on the anchor's scale."""
    u2, seen = _distances(geometry, query, rows)
    return jnp.where(seen, _shifted_kernel(geometry, anchor, u2), 0)


def _heaviest(anchors: Anchor) -> Anchor:
    return take(anchors, jnp.argmax(anchors.log_weight))


@jit
def _search(rows: Sample, tiles: Tiles | None, geometry: Geometry, query: Queries, live: Array) -> Anchor:
    """Try the tiles, most promising first, until none can hold a much heavier row."""
    x, (rows, geometry, query) = rows.x, jax.lax.stop_gradient((rows, geometry, query))
    kernel, dtype = geometry.kernel, x.dtype
    rate = kernel.rate(dtype) if kernel.separable else 0

    def among(part: Sample, index: Array) -> tuple[Array, Array, Array]:
        u2, seen = _distances(geometry, query, part)
        log_kernel = -rate * u2 / 2 if kernel.separable else jnp.log(kernel.of_square(u2))
        seen &= u2 < jnp.finfo(dtype).max ** 0.899  # Where distances are capped, none is the nearest.
        log_weight = jnp.where(seen, jnp.log(part.weights) + log_kernel, -jnp.inf)
        return take((log_weight, u2, index), jnp.argmax(log_weight))

    if tiles is None or not platforms.current().serial:
        log_weight, u2, row = among(rows, jnp.arange(len(x)))
    else:
        u2 = nearest_corners(tiles, query.at, query.at, geometry.sharpness(query))
        promise = jnp.log(tiles.peak) + jnp.where(kernel.reaches(u2) & live, -rate * u2 / 2, -jnp.inf)

        def advance(state: tuple[tuple, Array]) -> tuple[tuple, Array]:
            tile = jnp.argmax(state[1])
            index = jnp.minimum(tiles.rows[tile], len(x) - 1)
            found = among(take(rows, index), index)
            best = jax.tree.map(lambda new, old: jnp.where(found[0] > state[0][0], new, old), found, state[0])
            return best, state[1].at[tile].set(-jnp.inf)

        start = (jnp.array(-jnp.inf, dtype), u2[0], jnp.int32(0)), promise
        log_weight, u2, row = jax.lax.while_loop(lambda s: s[1].max() > s[0][0] + 1, advance, start)[0]
    shift = jnp.where((log_weight > -jnp.inf) & kernel.separable, u2, 0)
    gain = jnp.exp(jnp.minimum(rate * shift / 2, np.log(jnp.finfo(dtype).max).item() / 2))
    # The origin follows its row in a derivative, or a huge weight would multiply a rounding error.
    return Anchor(log_weight, x[row], shift, gain)


def find_anchor(over_rows: OverRows, geometry: Geometry, query: Queries, live: Array) -> Anchor:
    """The row that the others are measured against. A query that only pads a batch is not `live`."""
    return over_rows(_search, geometry, query, live, merge=_heaviest)


def total(
    over_rows: OverRows, term: Callable, geometry: Geometry, query: Queries, anchor: Anchor, *args: Any
) -> Any:
    """The sum of `term(rows, geometry, query, anchor, *args)` over all the rows that matter to one query."""
    return over_rows(_total, jax.tree_util.Partial(term), geometry, query, anchor, *args)


@jit
def _total(rows: Sample, tiles: Tiles | None, term: Callable, *args: Any) -> Any:
    # Each query takes its own walk, which only a CPU does quickly. Elsewhere a batch reads all the rows.
    if tiles is None or not platforms.current().serial:
        return term(rows, *args)
    shape = jax.eval_shape(term, take(rows, tiles.rows[0]), *args)
    inputs = {"rows": rows, "args": (term, *args)}
    return sweep(_walk, (tiles, *args[:3]), _term, inputs, {"sum": zeros(shape)})["sum"]


def _term(_: None, rows: Sample, args: tuple) -> dict:
    return {"sum": args[0](rows, *args[1:])}


def _walk(plan: tuple[Tiles, Geometry, Queries, Anchor], visit: Callable, totals: list) -> list:
    """Visit all tiles but those lighter than ε³ of the anchor. No fit rests on weights below ε² of it."""
    tiles, geometry, query, anchor = plan
    u2 = nearest_corners(tiles, query.at, query.at, geometry.sharpness(query))
    needed = geometry.kernel.reaches(u2) & (anchor.log_weight > -jnp.inf)
    if geometry.kernel.separable:
        bound = jnp.log(jnp.maximum(tiles.peak, 1)) - geometry.kernel.rate(u2.dtype) * u2 / 2
        needed &= bound >= anchor.log_weight + 3 * np.log(jnp.finfo(u2.dtype).eps).item()

    def step(tile: Array, totals: list) -> list:
        return visit(totals, {"rows": entries(tiles.rows[tile]), "args": WHOLE, "sum": WHOLE})

    return each_flagged(needed, step, totals)
