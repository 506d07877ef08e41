"""The direct method: moments as matrix products between a tile of rows and a tile of nearby queries."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ..._core import platforms
from ..._core.compiled import jit
from ..._core.flow import named_loop
from ..._core.precision import matmul
from ..._core.sweep import WHOLE, entries, sweep
from .. import polynomial
from ..batches import each_flagged, split
from ..equations import Polynomials
from ..geometry import Geometry, Queries, Sample, expanded_distances, middle
from ..moments import Moments, columns, finish
from . import fused
from .method import Method, OverRows, State
from .tiles import Tiles, compact_order, make_tiles, merged, nearest_corners, tile_sizes


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Tiling:
    product: Callable[..., tuple[Array, ...]]  # a tile's columns times its weights, and times their squares
    rows: int = 1  # how many times the platform's rows a tile has
    shrink: int = 1  # and how many times fewer queries

    def sizes(self, geometry: Geometry, platform: platforms.Platform) -> tuple[int, int]:
        rows, queries = tile_sizes(geometry.terms, platform)
        return rows * self.rows, queries // self.shrink


def _product(geometry: Geometry, rows: Sample, queries: Queries, plain: Array, squared: Array) -> tuple:
    # The Gaussian has no edge for rounding to move a row across, so it can take a CPU's quicker distances.
    quick = geometry.kernel.separable and platforms.current().name != "gpu"
    kernel = geometry.weights(rows, queries, expanded_distances if quick else None)
    return matmul(plain, kernel), matmul(squared, kernel**2) if len(squared) else kernel[:0]


def _arrange(
    tiling: _Tiling, geometry: Geometry, _: State, queries: Queries, live: Array
) -> tuple[Array, Array]:
    order = platforms.by_platform(
        lambda platform: tiling.sizes(geometry, platform)[1],
        lambda tile: compact_order(geometry, queries, queries.at, live, tile),
    )
    return order, live.sum(dtype=jnp.int32)


def _origin(geometry: Geometry, queries: Queries) -> tuple[Array, Array]:
    """The centre and unit that a tile of queries shares. The fit does not depend on them."""
    return jnp.clip(middle(queries.x), geometry.low, geometry.high), geometry.unit(queries).min(axis=0)


def _tile_moments(
    tiling: _Tiling, _: None, geometry: Geometry, tile: tuple[Queries, Array, Array], rows: Sample
) -> dict:
    queries, centre, unit = tile
    u = polynomial.bounded((rows.x.T - centre[:, None]) / unit[:, None], geometry.degree)
    powers, (w, wy, noise) = polynomial.monomials(u, 2 * geometry.degree)[:, None], columns(rows)
    parts = powers * w.T[None], powers[: geometry.terms] * wy.T[None], powers * noise.T[None]
    plain, rhs, squared = (jax.lax.collapse(part, 0, 2) for part in parts)
    return {"sums": tiling.product(geometry, rows, queries, jnp.vstack([plain, rhs]), squared)}


def _needed(geometry: Geometry, tiles: Tiles, queries: Queries) -> tuple[Array, Array]:
    """Which tiles of rows a tile of queries needs, and a bound on the weight of the others."""
    u2 = nearest_corners(
        tiles, queries.at.min(axis=0), queries.at.max(axis=0), geometry.sharpness(queries).min(0)
    )
    if not geometry.kernel.separable:
        return geometry.kernel.reaches(u2), jnp.zeros((), u2.dtype)
    weight = geometry.kernel.of_square(u2)
    needed = weight > 1e-4 * jnp.finfo(u2.dtype).eps * geometry.kernel.peak(u2.dtype)
    return needed, jnp.sum(jnp.where(needed, 0, weight * tiles.mass))


def _walk(plan: tuple[Array, Array, Array], visit: Callable, totals: list) -> list:
    rows, needed, count = plan

    def one_tile(i: Array, totals: list) -> list:
        places = {"geometry": WHOLE, "tile": entries(i), "sums": entries(i)}
        return each_flagged(needed[i], lambda j, t: visit(t, places | {"rows": entries(rows[j])}), totals)

    with named_loop("query-tiles"):
        return jax.lax.fori_loop(jnp.int32(0), count, one_tile, totals)


@jit
def _moments(
    rows: Sample, tiles: Tiles, tiling: _Tiling, geometry: Geometry, grouped: tuple, count: Array
) -> tuple:
    tiles = merged(tiles, tiling.sizes(geometry, platforms.current())[0], len(rows.x))
    needed, skipped = jax.vmap(lambda queries: _needed(geometry, tiles, queries))(grouped[0])
    (groups, size, d), dtype = grouped[0].x.shape, rows.x.dtype
    powers = polynomial.count_terms(d, 2 * geometry.degree)
    lengths = powers + geometry.terms * rows.y.shape[1], powers * rows.noise.shape[1]
    start = {"sums": tuple(jnp.zeros((groups, length, size), dtype) for length in lengths)}
    inputs, term = (
        {"geometry": geometry, "tile": grouped, "rows": rows},
        functools.partial(_tile_moments, tiling),
    )
    sums = sweep(_walk, (tiles.rows, needed, count), term, inputs, start)["sums"]
    return *(jax.lax.collapse(part.swapaxes(0, 1), 1, 3) for part in sums), skipped


def _fit(
    tiling: _Tiling, over_rows: OverRows, geometry: Geometry, batch: Queries, live: Array, own: None
) -> Polynomials:
    size = min(tiling.sizes(geometry, platforms.current())[1], len(live))
    grouped = split(batch, size)
    origin = jax.vmap(functools.partial(_origin, geometry))(grouped)
    sums = over_rows(_moments, tiling, geometry, (grouped, *origin), -(-live.sum(dtype=jnp.int32) // size))
    return _finish(geometry, batch, grouped, origin, *sums)


@jit
def _finish(
    geometry: Geometry,
    batch: Queries,
    grouped: Queries,
    origin: tuple,
    plain: Array,
    squared: Array,
    skipped: Array,
) -> Polynomials:
    (q, d), dtype = batch.x.shape, plain.dtype
    centre, unit, skipped, pivot = (
        jnp.repeat(a, grouped.x.shape[1], axis=0).T for a in (*origin, skipped, jax.vmap(middle)(grouped.at))
    )
    count = polynomial.count_terms(d, 2 * geometry.degree)
    powers = jnp.concatenate([plain[:count, None], squared.reshape(count, len(squared) // count, q)], axis=1)

    error = jnp.zeros((geometry.degree + 1, *powers.shape[1:]), dtype)
    if geometry.kernel.separable:
        # Skipped rows weigh most at the edge of the kernel's reach, about ten bandwidths from the query.
        reach = 10 * geometry.bandwidth(batch).T / jnp.sqrt(geometry.kernel.rate(dtype))
        reach = jnp.minimum(reach + jnp.abs(batch.x.T - centre), (geometry.high - geometry.low)[:, None])
        reach = (geometry.high - geometry.low)[:, None] if batch.coordinates is not None else reach
        bound = skipped[None] * polynomial.powers(polynomial.bounded(reach / unit, 2).max(0) ** 2, len(error))
        error = error.at[:, 0].set(bound)
    # Expanded distances, which give every kernel its derivatives, cancel in proportion to this.
    off_centre = jnp.sum(((batch.at.T - pivot) * geometry.sharpness(batch).T) ** 2, axis=0)
    error = error.at[0, 0].add(jnp.finfo(dtype).eps * off_centre * plain[0])
    # A GPU's thread adds hundreds of terms one after another.
    rounding = platforms.by_platform(lambda p: 6 if p.name == "gpu" else 1, lambda k: jnp.asarray(k, dtype))
    moments = Moments(powers, plain[count:].reshape(geometry.terms, -1, q), jax.lax.stop_gradient(error))
    return finish(geometry, batch, moments, centre, unit, None, rounding)


def _method(name: str, tiling: _Tiling) -> Method:
    return Method(
        name, make_tiles, functools.partial(_arrange, tiling), functools.partial(_fit, tiling), 4096
    )


TILED = _method("tiled", _Tiling(_product))
# What a fast method leaves is scattered, and a small tile of it reaches fewer rows.
SCATTERED = _method("tiled", _Tiling(_product, shrink=4))
# Its weights take no memory, so its tiles can be longer.
FUSED = _method("fused", _Tiling(fused.product, rows=4))
