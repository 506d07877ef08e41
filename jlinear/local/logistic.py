"""Local logistic regression: at each query, Newton's method on the weighted J_c with a small ridge.

The cost is −J_c / Σ w + ridge · ‖θ‖² / 2. Its terms are centred on the neighbours' mean and measured in
bandwidths, so the ridge means the same in any units and for any number of rows.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.compiled import jit, place
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.logistic import logistic
from ..solvers.newton import Attempt, Proposal, Stepper, minimise, newton_step
from . import polynomial
from .batches import in_batches, pad, padded_length, take
from .geometry import Geometry, Points, Queries, Sample
from .methods.method import OverRows
from .methods.tiles import Anchor, Tiles, find_anchor, make_tiles, relative_weights, total
from .ordering import find_twins
from .regression import LocalFit, describe
from .smoother import Smoother, bounds

_MAX_STEPS, _TOLERANCE = 100, 1e-6
# A step that moves the log-odds by less than this, a bandwidth away, needs no check.
_SHORT = 0.25


class _Ridge(NamedTuple):
    """What the fit owes to the ridge."""

    pull: Array  # how far θ would move, to first order, without it
    holds: Array  # whether it alone holds some term


def fit_logistic(
    smoother: Smoother, y: np.ndarray, weights: np.ndarray, ridge: float, points: Points
) -> LocalFit:
    """The local log-odds at each point, for labels y (m, 1) of 0 and 1."""
    low, high = bounds(smoother.points.x[weights > 0])  # A weightless row must not change the ridge's units.
    geometry, queries = dataclasses.replace(smoother.geometry, low=low, high=high), smoother.locate(points)
    rows, (q, d) = place(smoother.sample(y, weights / weights.max())), points.x.shape
    tiles = make_tiles(geometry, rows, take(queries, slice(1)), None)
    twins = find_twins(pad(queries, padded_length(q)), np.arange(padded_length(q)) < q)
    distinct, back = np.unique(np.asarray(twins)[:q], return_inverse=True)
    found = in_batches(
        lambda batch: _fit(geometry, rows, tiles, batch, ridge), take(queries, distinct), 1, 32
    )
    return describe(found[0][back], found[1][back], points.x, d, geometry.degree)


@jit
def _fit(geometry: Geometry, rows: Sample, tiles: Tiles, batch: Queries, ridge: Array) -> tuple[Array, Array]:
    def over_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        return stage(rows, tiles, *args)

    return jax.vmap(lambda query: _one_query(over_rows, geometry, query, ridge))(batch)


def _census(rows: Sample, geometry: Geometry, query: Queries, anchor: Anchor) -> tuple[Array, ...]:
    w, y = rows.weights * relative_weights(geometry, query, anchor, rows), rows.y[:, 0]
    return w.sum(), matmul(w, y), matmul(w, 1 - y), matmul(w, rows.x - anchor.x[None, :])


def _weighted(
    rows: Sample, geometry: Geometry, query: Queries, anchor: Anchor, centre: Array
) -> tuple[Array, Array, Array]:
    w = rows.weights * relative_weights(geometry, query, anchor, rows)
    return polynomial.local_terms(rows.x, centre, geometry.unit(query), geometry.degree), rows.y[:, 0], w


def _derivatives(*args: Any) -> tuple[Array, Array]:
    terms, y, w = _weighted(*args[:-1])
    z = matmul(args[-1], terms)
    return matmul(terms, w * logistic.error(z, y)), matmul(
        terms * (w * logistic.curvature(z))[None, :], terms.T
    )


def _change(*args: Any) -> Array:
    (terms, y, w), (theta, step) = _weighted(*args[:-2]), args[-2:]
    return matmul(w, logistic.loss(matmul(theta + step, terms), y) - logistic.loss(matmul(theta, terms), y))


def _one_query(over_rows: OverRows, geometry: Geometry, query: Queries, ridge: Array) -> tuple[Array, Array]:
    anchor, unit = find_anchor(over_rows, geometry, query, jnp.array(True)), geometry.unit(query)
    identity = jnp.eye(geometry.terms, dtype=unit.dtype)
    weight, ones, zeros, moment = total(over_rows, _census, geometry, query, anchor)
    mass = jnp.where(weight > 0, weight, 1)
    centre = anchor.x + moment / mass

    mean_loss = jnp.ones_like(mass)  # Only its rough size matters.

    def propose(theta: Array, last: _Ridge) -> Proposal:
        gradient, hessian = (
            part / mass for part in total(over_rows, _derivatives, geometry, query, anchor, centre, theta)
        )
        inverse, pivots = small.solve(hessian + ridge * identity, identity, 0 * theta)
        step, decrement = newton_step(gradient + ridge * theta, functools.partial(matmul, inverse))
        # At θ = 0 the Hessian is the Gram matrix over 4, which shows the terms that only the ridge holds.
        holds = jnp.where(theta.any(), last.holds, jnp.any(pivots < 2 * ridge))
        return Proposal(step, decrement, mean_loss, _Ridge(matmul(inverse, ridge * theta), holds))

    def attempt(theta: Array, step: Array, proposal: Proposal) -> Attempt:
        reach = jnp.abs(step).sum()
        awake = anchor._replace(log_weight=jnp.where(reach < _SHORT, -jnp.inf, anchor.log_weight))
        change = total(over_rows, _change, geometry, query, awake, centre, theta, step) / mass
        change += ridge * matmul(theta + step / 2, step)
        return Attempt(jnp.where(reach < _SHORT, -proposal.decrement, change), proposal.cost, reach)

    zero = identity[0] * 0
    found = minimise(Stepper(propose, attempt), zero, _Ridge(zero, jnp.array(False)), _MAX_STEPS, _TOLERANCE)
    theta, (pull, holds) = found.point, found.memory
    status = first_status(
        (weight == 0, Status.NO_NEIGHBOURS),
        (found.status != Status.OK.value, found.status),
        (jnp.minimum(ones, zeros) <= ridge * weight, Status.ONE_CLASS),
        (holds, Status.RANK_DEFICIENT),
        (jnp.max(jnp.abs(pull)) > 0.1 + 100 * ridge * jnp.max(jnp.abs(theta)), Status.SEPARATED),
    )
    coefficients = polynomial.recentre(theta, (query.x - centre) / unit, geometry.degree)
    coefficients = coefficients / polynomial.monomials(unit, geometry.degree)
    return coefficients[:, None], status
