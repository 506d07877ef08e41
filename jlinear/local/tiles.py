"""The rows cut into tiles, and sums over just those tiles that matter."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from .._core.precision import namespace
from .._core.threads import on_cpu
from .batches import only_if, pad, power_of_two, split, take, zeros_of
from .kernels import sharpness
from .moments import Frame, Rows

# Rows and queries in a tile. The CPU's pair keeps the weights in cache, and the GPU's fills the card.
TILE_SIZES = {"cpu": (512, 256), "gpu": (16384, 4096)}


class Tiles(NamedTuple):
    """Rows with a leading axis for the tile and a last axis for the row, and a summary of each tile."""

    rows: Rows
    low: Any  # (tiles, e) the box around the rows that have weight
    high: Any
    mass: Any  # (tiles,) their total weight


# over_rows(stage, merge) applies a stage to each part of the rows (the only one, each chunk of a stream or
# each device's share), and merges the results along a new leading axis.
OverRows = Callable[[Callable[[Tiles], Any], Callable[[Any], Any]], Any]


def add_parts(parts: Any) -> Any:
    """The merge for stages that sum over rows."""
    return jax.tree.map(lambda part: part.sum(axis=0), parts)


def tile_sizes(terms: int) -> tuple[int, int]:
    """Rows and queries in a tile. A polynomial with many terms has many moments, so its tiles are smaller."""
    rows, queries = TILE_SIZES["cpu" if on_cpu() else "gpu"]
    most = (2**24 if on_cpu() else 2**28) // power_of_two(terms**2)
    return min(rows, most), min(queries, most)


def make_tiles(rows: Rows, order: Any, size: int) -> Tiles:
    """Cut the rows, taken in a spatial order, into tiles. Padding has no weight."""
    xp, m = namespace(rows), len(order)
    if xp is np:  # Few shapes, so few compilations. An empty tile is never visited.
        size = min(size, 128 if m <= 128 else max(512, power_of_two(m)))
        length = max(size, power_of_two(m))
    else:
        size = min(size, m)
        length = -(-m // size) * size
    rows = take(rows, pad(order, length))
    rows = split(rows._replace(weights=xp.where(xp.arange(length) < m, rows.weights, 0)), size)
    rows = jax.tree.map(lambda leaf: xp.moveaxis(leaf, 1, -1).copy(), rows)
    counted = rows.weights[:, None, :] > 0
    low, high = (
        xp.where(counted, rows.at, xp.inf).min(axis=2),
        xp.where(counted, rows.at, -xp.inf).max(axis=2),
    )
    summary = low, high, rows.weights.sum(axis=1)
    return jax.device_put(Tiles(rows, *summary)) if xp is np else Tiles(rows, *jax.lax.stop_gradient(summary))


def nearest_corners(frame: Frame, tiles: Tiles, low: Array, high: Array, radius: Array) -> Array:
    """For each tile, the least u² between its box and the box from `low` to `high`."""
    gaps = jnp.maximum(jnp.maximum(tiles.low - high[None, :], low[None, :] - tiles.high), 0)
    return jax.lax.stop_gradient(jnp.sum((gaps * frame.metric[None, :]) ** 2, axis=1) * sharpness(radius))


def weight_bounds(frame: Frame, tiles: Tiles, u2: Array) -> Array:
    """For each tile, the most weight that its rows can have in all, if none is nearer than u²."""
    if not frame.kernel.decreasing:
        return tiles.mass
    return jnp.where(tiles.mass > 0, tiles.mass * frame.kernel.weight(u2), 0)


def fold_tiles(step: Callable[[Any, Rows], Any], start: Any, rows: Rows, needed: Array) -> Any:
    """Pass a state through the tiles that are needed. The others cost nothing."""
    (index,) = jnp.nonzero(needed, size=len(needed))
    return jax.lax.fori_loop(0, needed.sum(), lambda i, state: step(state, take(rows, index[i])), start)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def sum_tiles(term: Callable[[Any, Rows], Any], inputs: Any, rows: Rows, needed: Array) -> Any:
    """The sum of `term(inputs, tile)` over the tiles that are needed."""
    zeros = zeros_of(term, inputs, take(rows, 0))
    return fold_tiles(
        lambda total, tile: jax.tree.map(jnp.add, total, term(inputs, tile)), zeros, rows, needed
    )


@functools.partial(sum_tiles.defjvp, symbolic_zeros=True)
def _sum_tiles_jvp(term: Callable[[Any, Rows], Any], primals: Any, tangents: Any) -> Any:
    """Reverse mode needs a loop of fixed length. It recomputes each tile's weights, and stores none."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if not isinstance(t, SymbolicZero)}

    def total(varied: dict[int, Array]) -> Any:
        inputs, rows, needed = jax.tree.unflatten(structure, [varied.get(i, a) for i, a in enumerate(leaves)])

        @jax.checkpoint
        def one(tile: Rows, wanted: Array) -> Any:
            return only_if(wanted, lambda: term(inputs, tile))

        def step(total: Any, pair: tuple[Rows, Array]) -> tuple[Any, None]:
            return jax.tree.map(lambda a, b: a + jnp.where(pair[1], b, 0), total, one(*pair)), None

        return jax.lax.scan(step, zeros_of(term, inputs, take(rows, 0)), (rows, needed))[0]

    return jax.jvp(total, ({i: leaves[i] for i in moving},), (moving,))
