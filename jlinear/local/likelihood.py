"""Local logistic regression: at each query, Newton's method on the weighted J_c with a small ridge.

The cost is −J_c / Σ w + ridge · ‖θ‖² / 2. Its terms are centred on the neighbours' mean and measured in
bandwidths, so the ridge means the same in any units and for any number of rows.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.logistic import logistic
from . import polynomial
from .batches import in_batches, pad, padded_length, take
from .geometry import Geometry, Points, Queries, Sample
from .methods.method import OverRows
from .methods.tiles import Anchor, Tiles, find_anchor, make_tiles, relative_weights, total
from .ordering import find_twins
from .regression import LocalFit, describe
from .smoother import Smoother, bounds

MAX_STEPS = 100


class _Newton(NamedTuple):
    theta: Array
    step: Array  # the next one to try
    cost: Array
    decrement: Array
    pull: Array  # how far θ would move, to first order, without the ridge
    steps: Array


def fit_logistic(
    smoother: Smoother, y: np.ndarray, weights: np.ndarray, ridge: float, points: Points
) -> LocalFit:
    """The local log-odds at each point, for labels y (m, 1) of 0 and 1."""
    low, high = bounds(smoother.points.x[weights > 0])  # A weightless row must not change the ridge's units.
    geometry, queries = dataclasses.replace(smoother.geometry, low=low, high=high), smoother.locate(points)
    rows, (q, d) = jax.device_put(smoother.sample(y, weights / weights.max())), points.x.shape
    tiles = make_tiles(geometry, rows, take(queries, slice(1)), None)
    twins = find_twins(pad(queries, padded_length(q)), np.arange(padded_length(q)) < q)
    distinct, back = np.unique(np.asarray(twins)[:q], return_inverse=True)
    found = in_batches(lambda batch: _fit(geometry, rows, tiles, batch, ridge), take(queries, distinct), 32)
    return describe(found[0][back], found[1][back], points.x, d, geometry.degree)


@jax.jit
def _fit(geometry: Geometry, rows: Sample, tiles: Tiles, batch: Queries, ridge: Array) -> tuple[Array, Array]:
    def over_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        return stage(rows, tiles, *args)

    return jax.vmap(lambda query: _one_query(over_rows, geometry, query, ridge))(batch)


def _census(rows: Sample, geometry: Geometry, query: Queries, anchor: Anchor) -> tuple[Array, ...]:
    w, y = rows.weights * relative_weights(geometry, query, anchor, rows), rows.y[:, 0]
    return w.sum(), matmul(w, y), matmul(w, 1 - y), matmul(w, rows.x - anchor.x[None, :])


def _derivatives(
    rows: Sample, geometry: Geometry, query: Queries, anchor: Anchor, centre: Array, theta: Array
) -> tuple[Array, ...]:
    w = rows.weights * relative_weights(geometry, query, anchor, rows)
    terms = polynomial.local_terms(rows.x, centre, geometry.unit(query), geometry.degree)
    z, y = matmul(theta, terms), rows.y[:, 0]
    hessian = matmul(terms * (w * logistic.curvature(z))[None, :], terms.T)
    return matmul(w, logistic.loss(z, y)), matmul(terms, w * logistic.error(z, y)), hessian


def _one_query(over_rows: OverRows, geometry: Geometry, query: Queries, ridge: Array) -> tuple[Array, Array]:
    anchor, unit = find_anchor(over_rows, geometry, query, jnp.array(True)), geometry.unit(query)
    identity = jnp.eye(geometry.terms, dtype=unit.dtype)
    weight, ones, zeros, moment = total(over_rows, _census, geometry, query, anchor)
    mass = jnp.where(weight > 0, weight, 1)
    centre = anchor.x + moment / mass

    def advance(carry: tuple[_Newton, Array]) -> tuple[_Newton, Array]:
        state, flat = carry
        theta = state.theta + state.step
        # Under `vmap` a query that has converged still takes the step, but then visits no tile.
        awake = anchor._replace(log_weight=jnp.where(going(carry), anchor.log_weight, -jnp.inf))
        sums = total(over_rows, _derivatives, geometry, query, awake, centre, theta)
        cost, gradient, hessian = (part / mass for part in sums)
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
        (weight == 0, Status.NO_NEIGHBOURS),
        (state.steps == MAX_STEPS, Status.MAX_STEPS),
        (jnp.minimum(ones, zeros) <= ridge * weight, Status.ONE_CLASS),
        (flat, Status.RANK_DEFICIENT),
        (jnp.max(jnp.abs(state.pull)) > 0.1 + 100 * ridge * jnp.max(jnp.abs(state.theta)), Status.SEPARATED),
    )
    coefficients = polynomial.recentre(state.theta + state.step, (query.x - centre) / unit, geometry.degree)
    coefficients = coefficients / polynomial.monomials(unit, geometry.degree)
    return coefficients[:, None], status
