"""The lecture's LWR for one query x: weights, the weighted normal equations, and θᵀx.

`method="exact"` maps `fit_one` over the queries, and so does every other method where it is in doubt.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core import small
from .._core.precision import matmul
from .._core.status import Status
from . import polynomial
from .equations import Equations, Polynomials, solve, with_ridge
from .geometry import Geometry, Queries, Sample
from .methods.method import OverRows
from .methods.tiles import Anchor, find_anchor, relative_weights, total


def normal_equations(terms: Array, w: Array, rows: Sample) -> Equations:
    """XᵀWX and XᵀWy, where each column of `terms` is a row of X."""
    weighted = terms * w[None, :]
    squared = jax.vmap(lambda v: matmul(weighted * v[None, :], weighted.T), 1, 2)(rows.noise)
    return Equations(matmul(weighted, terms.T), matmul(weighted, rows.y), squared)


def _equations_of(
    rows: Sample, geometry: Geometry, query: Queries, anchor: Anchor, basis: Array
) -> Equations:
    w = rows.weights * relative_weights(geometry, query, anchor, rows)  # exp(−‖xᵢ − x‖² / (2τ²))
    terms = polynomial.local_terms(rows.x, anchor.x, geometry.unit(query), geometry.degree)  # 1, xᵢ, …
    return normal_equations(matmul(basis, terms), w, rows)


def fit_one(over_rows: OverRows, geometry: Geometry, query: Queries, live: Array) -> Polynomials:
    """Solve XᵀWX θ = XᵀWy. The result is θ about x, so that its constant term is θᵀx.

    Two steps come first, for accuracy. The heaviest row becomes the origin and the unit of weight, so that
    nothing cancels or underflows. And since XᵀWX squares the condition number, a first sum yields a basis in
    which X's columns are orthogonal. The normal equations in that basis are as accurate as QR.
    """
    anchor, unit = find_anchor(over_rows, geometry, query, live), geometry.unit(query)
    eps, plain = jnp.finfo(unit.dtype).eps, jnp.eye(geometry.terms, dtype=unit.dtype)
    offset = jnp.where(anchor.log_weight > -jnp.inf, query.x - anchor.x, 0) / unit

    def equations_in(basis: Array) -> tuple[Equations, Array]:
        equations = total(over_rows, _equations_of, geometry, query, anchor, basis)
        to_query = polynomial.recentre(basis.T, offset[:, None], geometry.degree)
        return with_ridge(
            geometry, equations, to_query, geometry.bandwidth(query) / unit, anchor.gain
        ), to_query

    gram = jax.lax.stop_gradient(equations_in(plain)[0].gram)
    rounding = eps * jnp.diagonal(gram)
    skipped = eps**2 * gram[0, 0]
    equations, to_query = equations_in(small.orthogonaliser(gram, 256 * rounding + skipped))

    fit = solve(geometry, equations, to_query, unit, rounding + skipped)[0]
    # From this far away, rounding makes different rows look equally near.
    blurred = (eps * anchor.shift > 1) & (fit.status == Status.OK.value) & (geometry.degree > 0)
    status = jnp.where(blurred, Status.RANK_DEFICIENT.value, fit.status)
    return fit._replace(influence=fit.influence * anchor.gain, status=status)
