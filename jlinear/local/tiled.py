"""The direct method: moments as matrix products between a tile of rows and a tile of nearby queries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import matmul, namespace
from .._core.threads import on_cpu
from . import polynomial
from .batches import in_batches, in_order, join, power_of_two, split
from .kernels import GAUSSIAN, expanded_distances, sharpness, squared_distances
from .moments import Frame, Queries, Rows, Solution, moment_columns, solve_packed
from .neighbours import spatial_order
from .tiles import OverRows, Tiles, add_parts, nearest_corners, sum_tiles, tile_sizes, weight_bounds


def fit_tiled(over_rows: OverRows, frame: Frame, queries: Queries, responses: int) -> Solution:
    """Fit every query. Those too far from their tile's centre, or from the rows, come back DOUBTFUL."""
    _, tile = tile_sizes(frame.terms)

    def fit_batch(batch: Queries) -> Solution:
        batch = split(batch, min(tile, len(batch.x)))

        def stage(tiles: Tiles) -> Any:
            # Over a few tiles of rows, starting threads takes longer than it saves.
            if namespace(batch) is np and on_cpu() and len(tiles.mass) > 4:
                return in_batches(lambda one: _moments(frame, tiles, one), batch, 1, threads=True)
            return _moments(frame, tiles, batch)

        return _solve(frame, *over_rows(stage, add_parts), batch, responses)

    most = tile * min(64, max(1, 2**13 // power_of_two(frame.terms**2 + frame.terms * responses)))
    order = spatial_order(queries.at, frame.metric, tile)
    return in_order(lambda ordered: in_batches(fit_batch, ordered, most, tile), queries, order)


def _origin(frame: Frame, queries: Queries) -> tuple[Array, Array]:
    """The centre and unit that a tile of queries shares. The fit does not depend on them."""
    middle = (queries.x.min(axis=0) + queries.x.max(axis=0)) / 2
    return jax.lax.stop_gradient(jnp.clip(middle, frame.low, frame.high)), frame.unit(queries.radius.max())


def _tile_moments(inputs: tuple[Frame, Queries, Array, Array], rows: Rows) -> Array:
    frame, queries, centre, unit = inputs
    # The Gaussian has no edge for rounding to move a row across, so it can take a CPU's quicker distances.
    distances = expanded_distances if frame.kernel == GAUSSIAN and on_cpu() else squared_distances
    kernel = frame.kernel.weight(distances(rows.at, queries.at.T, frame.metric, sharpness(queries.radius)))
    u, w = (rows.x - centre[:, None]) / unit[:, None], rows.weights
    columns, noise = moment_columns(u, rows.y * w[None, :], w, rows.noise * w[None, :] ** 2, frame.degree)
    return jnp.vstack([matmul(columns, kernel), matmul(noise, kernel**2)])


@jax.jit
def _moments(frame: Frame, tiles: Tiles, batch: Queries) -> Any:
    """For each tile of queries, its packed moments and a bound on the weight that was skipped."""

    def one_tile(queries: Queries) -> tuple[Array, Array]:
        u2 = nearest_corners(
            frame, tiles, queries.at.min(axis=0), queries.at.max(axis=0), queries.radius.max()
        )
        bound = weight_bounds(frame, tiles, u2)
        # Only the Gaussian is cut short. A compact kernel's tiles are skipped where they have no weight.
        negligible = 0 if frame.kernel.powers else 1e-4 * jnp.finfo(u2.dtype).eps
        needed = (bound > negligible * tiles.mass) & queries.live.any()
        moments = sum_tiles(_tile_moments, (frame, queries, *_origin(frame, queries)), tiles.rows, needed)
        return moments, jnp.sum(jnp.where(needed, 0, bound))

    return jax.lax.map(one_tile, batch)


@functools.partial(jax.jit, static_argnames="responses")
def _solve(frame: Frame, moments: Array, skipped: Array, batch: Queries, responses: int) -> Solution:
    degrees = polynomial.exponents(len(frame.low), frame.degree).sum(axis=1)

    def one_tile(moments: Array, skipped: Array, queries: Queries) -> Solution:
        centre, unit = _origin(frame, queries)
        middle = queries.at.mean(axis=0)

        def one_query(moments: Array, query: Queries) -> Solution:
            offset = (query.x - centre) / unit
            # Skipped rows weigh most at the edge of the kernel's reach, about ten units from the query.
            error = skipped * (10 + jnp.max(jnp.abs(offset))) ** np.asarray(2 * degrees, moments.dtype)
            # Expanded distances cancel in proportion to this.
            off_centre = jnp.sum(((query.at - middle) * frame.metric) ** 2) * sharpness(query.radius)
            error = error.at[0].add(jnp.finfo(moments.dtype).eps * off_centre * moments[0])
            return solve_packed(frame, moments, error, offset, unit, responses)

        return jax.vmap(one_query, in_axes=(1, 0))(moments, queries)

    return join(jax.lax.map(lambda tile: one_tile(*tile), (moments, skipped, batch)))
