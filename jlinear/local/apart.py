"""Rows that each query counts apart from the shared sums: its own row, and a few of huge weight."""

import jax
import jax.numpy as jnp
from jax import Array

from .._core import small
from . import polynomial
from .batches import take
from .geometry import Geometry, Queries, Sample
from .solve import TOLERANCE, Equations, RoughEquations, normal_equations

HEAVY_ROWS = 8  # Up to this many rows may far outweigh the others at little cost in speed.
_DOMINANT = 8  # times the weight of all the light rows


def find_heavy_rows(weights: Array) -> tuple[Array, Array]:
    """The heaviest rows, and a weight that no other exceeds."""
    weights = jax.lax.stop_gradient(weights)
    most = weights.max()
    share = weights / jnp.where(most > 0, most, 1)
    # XLA selects quickly only in float32.
    _, top = jax.lax.top_k(share.astype(jnp.float32), HEAVY_ROWS + 1)
    least = max(jnp.finfo(weights.dtype).max ** -0.3, 1e-30) * most  # Squared weights must stay finite.
    return top[:-1], jnp.maximum(1.001 * take(weights, top[-1]), least)


def without_own_row(
    geometry: Geometry, queries: Queries, estimate: RoughEquations, own: Sample
) -> RoughEquations:
    """Take each query's own row out of its sums."""
    equations, error, centre, unit = estimate
    alone = jax.tree.map(lambda leaf: leaf[:, None], own._replace(weights=own.light, number=None))
    if centre is None:
        centre = queries.x.T
    part = _equations_of(geometry, alone, queries, centre, unit, 0)
    rest = jax.tree.map(jnp.subtract, equations, part)

    # What is left of a huge y is rounding, which must not pass for the other rows' part.
    size = jnp.abs(own.y.T)
    logs = jnp.log(jnp.where(size > 0, size, 1)).sum(axis=1)
    typical = jnp.exp(logs / jnp.maximum((size > 0).sum(axis=1, dtype=size.dtype), 1))
    left = jnp.abs(rest.rhs[0]) + rest.gram[0, :1] * typical[:, None]
    allowed = TOLERANCE[unit.dtype.name] * left * equations.gram[0, :1]
    leaks = jnp.any(error[0, :1] * jnp.abs(part.rhs[0]) > allowed, axis=0)
    return estimate._replace(equations=rest, error=jnp.where(leaks[None, None], jnp.inf, error))


def with_heavy_rows(
    geometry: Geometry, queries: Queries, estimate: RoughEquations, heavy: Sample
) -> RoughEquations:
    """Add the heavy rows. One that outweighs the rest becomes the centre, where it swamps no other term."""
    light, error, centre, unit = estimate
    if centre is None:
        centre = queries.x.T
    weights = heavy.weights[:, None] * geometry.weights(heavy, queries)
    dominant = weights.max(axis=0) > _DOMINANT * light.gram[0, 0]
    # The centre follows that row in a derivative too, or its weight would multiply a rounding error.
    moved = jnp.where(dominant[None, :], take(heavy.x, weights.argmax(axis=0)).T, centre)
    shift = polynomial.shift_matrix((centre - moved) / unit, geometry.degree).swapaxes(0, 1)

    def on_both_sides(matrix: Array) -> Array:
        return small.product(shift, small.product(shift, matrix).swapaxes(0, 1))

    light = Equations(
        on_both_sides(light.gram), small.product(shift, light.rhs), on_both_sides(light.squared)
    )
    added = _equations_of(geometry, heavy, queries, moved, unit, None)
    sizes = small.diagonal(jnp.concatenate([added.gram[:, :, None], added.squared], axis=2))
    error = 2 * small.product(shift**2, error) + jnp.finfo(unit.dtype).eps * jnp.abs(sizes)
    return RoughEquations(jax.tree.map(jnp.add, light, added), jax.lax.stop_gradient(error), moved, unit)


def _equations_of(
    geometry: Geometry, rows: Sample, queries: Queries, centre: Array, unit: Array, axis: int | None
) -> Equations:
    """The equations of a few rows, which are each query's own if they have an `axis` for the queries."""

    def one(rows: Sample, query: Queries, centre: Array, unit: Array) -> Equations:
        terms = polynomial.local_terms(rows.x, centre, unit, geometry.degree)
        kernel = geometry.weights(rows, jax.tree.map(lambda leaf: leaf[None], query))[:, 0]
        return normal_equations(terms, rows.weights * kernel, rows)

    return jax.vmap(one, (axis, 0, 1, 1), -1)(rows, queries, centre, jnp.broadcast_to(unit, centre.shape))
