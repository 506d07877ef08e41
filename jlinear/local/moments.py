"""What a quick method supplies, and the test of whether it may be trusted.

A method finds the moments of u = (x − centre) / unit, for a centre and a unit of its choosing, and says how
far off they may be. Where that could show in the fit, the query is DOUBTFUL, and the next method takes it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.small import identity, product
from . import polynomial
from .equations import Equations, Polynomials, least_pivots, solve, with_ridge
from .geometry import Geometry, Queries, Sample, plain_distances
from .lecture import normal_equations

DOUBTFUL = -1  # a status that never leaves this package
# The most that the moments' error may be, as a share of each pivot.
_TOLERANCE = {"float32": 1e-4, "float64": 5e-11}


class Moments(NamedTuple):
    """Sums over the light rows, with a last axis for the queries."""

    powers: Array  # (monomials of twice the degree, 1 + s) Σ w φ, and each Σ w²v φ
    rhs: Array  # (terms, r) Σ w φy
    error: Array  # (degree + 1, 1 + s) how far `powers` may be off for 1, u², u⁴, rounding aside


def columns(rows: Sample) -> tuple[Array, Array, Array]:
    """What the kernel multiplies, w and each wy, and what its square multiplies, each w²v."""
    w = rows.light[..., None]
    return w, w * rows.y, w**2 * rows.noise


def finish(
    geometry: Geometry,
    queries: Queries,
    moments: Moments,
    centre: Array | None,
    unit: Array,
    own: Sample | None,
    rounding: Array | float = 1.0,
) -> Polynomials:
    """Solve at each query. `centre` and `unit` are (d, q), and the centre is the query itself if None.

    `own` holds a row for each query that the moments include, but that it must not see. `rounding` is that
    of a sum, in units of ε.
    """
    d, finfo, tolerance, leaks = (
        len(unit),
        jnp.finfo(unit.dtype),
        _TOLERANCE[unit.dtype.name],
        jnp.array(False),
    )
    degrees = polynomial.exponents(d, geometry.degree).sum(axis=1)
    products = moments.powers[polynomial.products(d, geometry.degree)]
    equations = Equations(products[:, :, 0], moments.rhs, products[:, :, 1:])
    error = moments.error[degrees] + rounding * finfo.eps * _diagonal(products)

    if own is not None or geometry.heavy is not None:
        unit = jnp.broadcast_to(unit, queries.x.T.shape)
    if own is not None:
        alone = jax.tree.map(lambda leaf: leaf[:, None], own._replace(weights=-own.light, number=None))
        less = _few_rows(geometry, alone, queries, queries.x.T if centre is None else centre, unit, 0)
        equations = jax.tree.map(jnp.add, equations, less._replace(squared=-less.squared))
        # What is left of a huge y is rounding, which must not pass for the other rows' part.
        size = jnp.abs(own.y.T)
        logs, count = (
            jnp.log(jnp.where(size > 0, size, 1)).sum(axis=1),
            (size > 0).sum(axis=1, dtype=size.dtype),
        )
        left = (
            jnp.abs(equations.rhs[0]) + equations.gram[0, :1] * jnp.exp(logs / jnp.maximum(count, 1))[:, None]
        )
        leaks = jnp.any(error[0, :1] * jnp.abs(less.rhs[0]) > tolerance * left * products[0, 0, :1], axis=0)
    if geometry.heavy is not None:
        equations, error, centre = _with_heavy_rows(geometry, queries, equations, error, centre, unit)
    to_query = None if centre is None else _moved(geometry, (queries.x.T - centre) / unit)
    equations = with_ridge(geometry, equations, to_query, geometry.bandwidth(queries).T / unit)

    # Weights near underflow have lost digits, and their squares all of them.
    mass = equations.gram[0, :1]
    needed = error[:, 0] + finfo.eps * (_diagonal(equations.gram) + finfo.eps * mass) + finfo.tiny**0.4
    needed = jax.lax.stop_gradient(needed / tolerance)
    fit, pivots, influence = solve(geometry, equations, to_query, unit, needed)

    sure = jnp.all((pivots > 0) | (least_pivots(geometry, unit) * mass > needed), axis=0)
    sure &= jnp.all(
        jnp.sum(error[:, 1:] * influence[:, None] ** 2, axis=0) <= 8 * tolerance * fit.variance, axis=0
    )
    sure &= True if queries.radius is None else jnp.all(queries.radius > 0, axis=1)
    fit = fit._replace(status=jnp.where(sure & ~leaks, fit.status, DOUBTFUL))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), fit)


def _diagonal(matrix: Array) -> Array:
    return jnp.abs(matrix[np.diag_indices(len(matrix))])


def _moved(geometry: Geometry, by: Array) -> Array:
    """The matrix that takes a polynomial's coefficients about a point to those about the point plus `by`."""
    by = polynomial.bounded(by, geometry.degree)
    return polynomial.recentre(identity(geometry.terms, by), by[:, None], geometry.degree)


def _row_weights(geometry: Geometry, rows: Sample, query: Queries) -> Array:
    return (
        rows.weights * geometry.weights(rows, jax.tree.map(lambda a: a[None], query), plain_distances)[:, 0]
    )


def _few_rows(
    geometry: Geometry, rows: Sample, queries: Queries, centre: Array, unit: Array, axis: int | None
) -> Equations:
    """The equations of a few rows, which are each query's own if they have an `axis` for the queries."""

    def one(rows: Sample, query: Queries, centre: Array, unit: Array) -> Equations:
        terms = polynomial.local_terms(rows.x, centre, unit, geometry.degree)
        return normal_equations(terms, _row_weights(geometry, rows, query), rows)

    return jax.vmap(one, (axis, 0, 1, 1), -1)(rows, queries, centre, unit)


def _with_heavy_rows(
    geometry: Geometry,
    queries: Queries,
    equations: Equations,
    error: Array,
    centre: Array | None,
    unit: Array,
) -> tuple[Equations, Array, Array]:
    """Add the heavy rows. One that outweighs the rest becomes the centre, where it swamps no other term."""
    heavy, centre = geometry.heavy, queries.x.T if centre is None else centre
    assert heavy is not None
    weights = jax.vmap(lambda query: _row_weights(geometry, heavy, query))(queries)
    dominant = (weights.max(axis=1) > 8 * equations.gram[0, 0])[None, :]
    # The centre follows that row in a derivative too, or its weight would multiply a rounding error.
    moved = jnp.where(dominant, jnp.asarray(heavy.x)[weights.argmax(axis=1)].T, centre)

    by = (centre - moved) / unit
    shift = _moved(geometry, by).swapaxes(0, 1)
    gram, squared = (
        product(shift, product(shift, a).swapaxes(0, 1)) for a in (equations.gram, equations.squared)
    )
    added = _few_rows(geometry, heavy, queries, moved, unit, None)
    error = 2 * product(shift**2, error) + jnp.finfo(unit.dtype).eps * _diagonal(
        jnp.concatenate([added.gram[:, :, None], added.squared], axis=2)
    )
    return jax.tree.map(jnp.add, Equations(gram, product(shift, equations.rhs), squared), added), error, moved
