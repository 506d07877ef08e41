"""Local logistic regression: at each query, Newton's method on the weighted J_c with a small ridge.

The cost is −J_c / Σ w + ridge · ‖θ‖² / 2. Its terms are centred on the neighbours' mean and measured in
bandwidths, so the ridge means the same in any units and for any number of rows.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.precision import matmul
from .._core.status import Status, first_status
from .._core.threads import on_cpu
from ..models.logistic import logistic
from . import polynomial
from .batches import in_batches
from .careful import each_query, find_anchor, lanes, local_terms, most_queries, needed_tiles, row_weights
from .moments import Frame, Queries, Rows
from .regression import LocalFit, describe
from .smoother import Smoother, once_each
from .tiles import Tiles, sum_tiles

MAX_STEPS = 100


class _Newton(NamedTuple):
    theta: Array
    step: Array  # the next one to try
    cost: Array
    decrement: Array
    pull: Array  # how far θ would move, to first order, without the ridge
    steps: Array


def fit_logistic(
    smoother: Smoother, y: np.ndarray, weights: np.ndarray, ridge: float, *points: Any
) -> LocalFit:
    """The local log-odds at each point, for labels y (m, 1) of 0 and 1."""
    sites = smoother.sites
    low, high = sites.bounds(sites.x[weights > 0])  # A weightless row must not change the ridge's units.
    frame = dataclasses.replace(smoother.frame, low=low, high=high)
    tiles = smoother.tiles(Rows(sites.x, sites.at, y, weights / weights.max(), y[:, :0]))

    def fit(queries: Queries) -> Any:
        most = min(128, most_queries(frame)) if on_cpu() else most_queries(frame)
        return in_batches(lambda batch: _fit(frame, tiles, batch, ridge), queries, most, lanes(frame), True)

    coefficients, status = once_each(fit, smoother.locate(*points))
    return describe(coefficients, status, points[0], frame.degree)


@jax.jit
def _fit(frame: Frame, tiles: Tiles, batch: Queries, ridge: Array) -> tuple[Array, Array]:
    return each_query(lambda query: _one_query(frame, tiles, query, ridge), frame, batch)


def _one_query(frame: Frame, tiles: Tiles, query: Queries, ridge: Array) -> tuple[Array, Array]:
    anchor = find_anchor(frame, tiles, query)
    needed, unit = needed_tiles(frame, tiles, query, anchor), frame.unit(query.radius)
    identity = jnp.eye(frame.terms, dtype=unit.dtype)

    def census(_: None, rows: Rows) -> tuple[Array, ...]:
        w = row_weights(frame, query, anchor, rows)
        return w.sum(), matmul(rows.y[0], w), matmul(1 - rows.y[0], w), matmul(rows.x - anchor.x[:, None], w)

    total, ones, zeros, moment = sum_tiles(census, None, tiles.rows, needed)
    mass = jnp.where(total > 0, total, 1)
    centre = anchor.x + moment / mass

    def derivatives(theta: Array, rows: Rows) -> tuple[Array, ...]:
        w = row_weights(frame, query, anchor, rows) / mass
        terms = local_terms(frame, rows, centre, unit, w)
        z, y = matmul(theta, terms), rows.y[0]
        hessian = matmul(terms * (w * logistic.curvature(z))[None, :], terms.T)
        return matmul(w, logistic.loss(z, y)), matmul(terms, w * logistic.error(z, y)), hessian

    def advance(carry: tuple[_Newton, Array]) -> tuple[_Newton, Array]:
        state, flat = carry
        theta = state.theta + state.step
        cost, gradient, hessian = sum_tiles(derivatives, theta, tiles.rows, needed)
        cost, gradient = cost + ridge * matmul(theta, theta) / 2, gradient + ridge * theta
        solved, pivots = small.solve(
            hessian + ridge * identity, jnp.stack([-gradient, ridge * theta], 1), 0 * theta
        )
        step, pull = solved.T
        accepted = _Newton(theta, step, cost, -matmul(step, gradient), pull, state.steps + 1)
        halved = state._replace(step=state.step / 2, steps=state.steps + 1)
        state = jax.tree.map(lambda a, b: jnp.where(cost <= state.cost * (1 + 1e-12), a, b), accepted, halved)
        # At θ = 0 the Hessian is the Gram matrix over 4, which shows the terms that only the ridge holds.
        return state, jnp.where(state.steps == 1, jnp.any(pivots < 2 * ridge), flat)

    def going(carry: tuple[_Newton, Array]) -> Array:
        return (carry[0].decrement > 1e-12 * carry[0].cost) & (carry[0].steps < MAX_STEPS)

    zero, huge = identity[0] * 0, jnp.asarray(1e30, unit.dtype)
    state, flat = jax.lax.while_loop(
        going, advance, (_Newton(zero, zero, huge, huge, zero, jnp.int32(0)), jnp.array(False))
    )
    status = first_status(
        (total == 0, Status.NO_NEIGHBOURS),
        (state.steps == MAX_STEPS, Status.MAX_STEPS),
        (jnp.minimum(ones, zeros) <= ridge * total, Status.ONE_CLASS),
        (flat, Status.RANK_DEFICIENT),
        (jnp.max(jnp.abs(state.pull)) > 0.1 + 100 * ridge * jnp.max(jnp.abs(state.theta)), Status.SEPARATED),
    )
    coefficients = polynomial.recentre(state.theta + state.step, (query.x - centre) / unit, frame.degree)
    coefficients = coefficients / polynomial.monomials(unit, frame.degree)
    return jnp.where(total > 0, coefficients, jnp.nan)[:, None], status
