"""The small solve that ends every local fit. Arrays hold one query, or have a last axis for many."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core import small
from .._core.precision import Numbers
from .._core.small import identity, product
from .._core.status import Status, first_status
from . import polynomial
from .geometry import Geometry


class Equations(NamedTuple):
    """The weighted normal equations in some terms φ."""

    gram: Array  # (terms, terms) Σ w φφᵀ
    rhs: Array  # (terms, r) Σ w φy
    squared: Array  # (terms, terms, s) Σ w²v φφᵀ


class Polynomials(NamedTuple):
    """The fit at each query, as polynomials in x − query."""

    coefficients: Numbers  # (q, terms, r)
    influence: Numbers  # (q, terms) the polynomial that, times a row's weight, is its lᵢ
    variance: Numbers  # (q, s)
    size: Numbers  # (q, s) (Σ w)² / Σ w²v, which for v = 1 is the effective sample size
    status: Numbers  # (q,)
    changes: Numbers | None = None  # (q, moves, r + 1) of the values and of influence[0], as τ moves


def penalties(geometry: Geometry, bandwidth: Array, gain: Array | float) -> Array:
    """The ridge on each term. The intercept has none, and the others are measured in bandwidths."""
    if geometry.ridge is None or not geometry.degree:
        return jnp.zeros((geometry.terms, *bandwidth.shape[1:]), bandwidth.dtype)
    ridge, finfo = geometry.ridge, jnp.finfo(bandwidth.dtype)
    logs = jnp.concatenate([jnp.zeros_like(bandwidth[:1]), 2 * jnp.log(bandwidth)])
    logs = logs[polynomial.factors(len(bandwidth), geometry.degree)].sum(axis=1) + jnp.log(gain)
    # Far less than the cap already makes a term zero.
    cap = 0.6 * jnp.log(finfo.max) - jnp.log(jnp.maximum(ridge, finfo.max**-0.35))
    return (ridge * jnp.exp(jnp.minimum(logs, cap))).at[0].set(0)


def with_ridge(
    geometry: Geometry,
    equations: Equations,
    to_query: Array | None,
    bandwidth: Array,
    gain: Array | float = 1.0,
) -> Equations:
    """The equations with the penalties added."""
    if geometry.ridge is None or not geometry.degree:
        return equations
    to_query = identity(geometry.terms, bandwidth) if to_query is None else to_query
    added = product(to_query.swapaxes(0, 1), penalties(geometry, bandwidth, gain)[:, None] * to_query)
    return equations._replace(gram=equations.gram + added)


def least_pivots(geometry: Geometry, unit: Array) -> Array:
    """For each term, the share of the total weight below which it is given up unexamined."""
    extent = jnp.expand_dims(geometry.high - geometry.low, range(1, unit.ndim))
    least = jnp.where(extent > 0, (geometry.least_spread * extent / unit) ** 2, float(geometry.ridge is None))
    least = jnp.concatenate([jnp.zeros_like(least[:1]), least])
    return least[polynomial.factors(len(unit), geometry.degree)].max(axis=1, initial=0)


def solve(
    geometry: Geometry, equations: Equations, to_query: Array | None, unit: Array, floor: Array
) -> tuple[Polynomials, Array, Array]:
    """The fit, the pivots, and the influence in the terms φ. A term whose pivot is below `floor` is given up.

    `to_query` turns coefficients of φ into those of the monomials in (x − query) / unit, if they differ.
    """
    gram, rhs, squared = equations
    target = (identity(len(gram), floor) if to_query is None else to_query)[geometry.target]
    target = target / unit[geometry.target - 1][None] if geometry.target else target
    floor = jnp.maximum(floor, least_pivots(geometry, unit) * gram[0, :1])
    solved, pivots = small.solve(gram, jnp.concatenate([rhs, target[:, None]], axis=1), floor)

    influence = solved[:, -1]
    variance = jnp.sum(squared * influence[:, None, None] * influence[None, :, None], axis=(0, 1))
    size = gram[0, :1] ** 2 / jnp.where(squared[0, 0] > 0, squared[0, 0], 1)
    solved = solved if to_query is None else product(to_query, solved)
    solved = solved * polynomial.monomials(1 / unit, geometry.degree)[:, None]
    status = first_status(
        (pivots[0] == 0, Status.NO_NEIGHBOURS), (jnp.any(pivots == 0, axis=0), Status.RANK_DEFICIENT)
    )
    return (
        Polynomials(solved[:, :-1], solved[:, -1], jnp.maximum(variance, 0), size, status),
        pivots,
        influence,
    )
