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

from .._core import platforms, small
from .._core.compiled import jit, place
from .._core.flow import when
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.logistic import logistic
from ..solvers.newton import Attempt, Proposal, Stepper, minimise, newton_step
from . import polynomial
from .batches import in_batches, pad, padded_length, take
from .geometry import Geometry, Points, Queries, Sample
from .interpolation import Fitter, along_a_line, suits
from .methods.method import OverRows
from .methods.tiles import Anchor, Tiles, find_anchor, make_tiles, relative_weights, total
from .ordering import find_twins
from .smoother import Smoother, bounds

_MAX_STEPS, _TOLERANCE = 100, 1e-6
# A step that moves the log-odds by less than this, a bandwidth away, needs no check.
_SHORT = 0.25
_FEW_ROWS = 2048


class _Ridge(NamedTuple):
    """What the fit owes to the ridge, as the last step found it."""

    pull: Array  # how far θ would move, to first order, without it
    holds: Array  # whether it alone holds some term
    inverse: Array  # of the Hessian


def fit_logistic(
    smoother: Smoother, y: np.ndarray, weights: np.ndarray, ridge: float, points: Points, errors: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The local log-odds' polynomial (q, terms, 1) and status at each point, for labels y (m, 1) of 0 and 1.

    With `errors`, a second column has each coefficient's standard error.
    """
    low, high = bounds(smoother.points.x[weights > 0])  # A weightless row must not change the ridge's units.
    geometry, queries = dataclasses.replace(smoother.geometry, low=low, high=high), smoother.locate(points)

    few = len(y) <= _FEW_ROWS

    def fitter(rows: Smoother, y: np.ndarray, weights: np.ndarray) -> Fitter:
        sample, count = place(rows.sample(y, weights / weights.max())), weights.max() if errors else None
        tiles = make_tiles(geometry, sample, take(queries, slice(1)), None)
        return functools.partial(
            _distinct, lambda batch: _fit(geometry, sample, tiles, batch, ridge, count), few
        )

    exact = fitter(smoother, y, weights)
    if few or not suits(queries, len(y)):
        return along_a_line(exact, geometry, queries, len(y))
    # Timestamps have too few digits left to place the bins' rows, so those are counted from the middle.
    least, origin = (
        geometry.tau[0] * (1 if queries.radius is None else queries.radius.min()),
        np.median(queries.x),
    )
    width = least / (16 if geometry.kernel.separable else 256)
    x, labels, shares = _binned(smoother.points.x[:, 0] - origin, y[:, 0], weights, width)
    if 2 * len(x) > len(y):
        return along_a_line(exact, geometry, queries, len(y))
    # Far rows of no weight restore the length, so that one compiled fit serves both.
    x = np.pad(x, (0, len(y) - len(x)), constant_values=1e6 * (least + np.abs(x).max() + np.ptp(queries.x)))
    binned = fitter(
        smoother._replace(points=Points(x[:, None], None)),
        *pad((labels[:, None], shares), len(y), "constant"),
    )
    return along_a_line(exact, geometry, queries, len(y), lambda at: binned(at._replace(x=at.x - origin)))


def _distinct(fit: Callable, few: bool, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    """Tied queries are fitted once."""
    q = len(queries.x)
    twins = find_twins(pad(queries, padded_length(q)), np.arange(padded_length(q)) < q)
    distinct, back = np.unique(np.asarray(twins)[:q], return_inverse=True)
    # One shape serves any number of queries. On many rows only the compiled fit, which skips tiles, is quick.
    with platforms.assuming(platforms.assuming.value if few else platforms.current()):
        found = in_batches(fit, pad(take(queries, distinct), max(len(distinct), 32)), 1, 32, threads=not few)
    return take(found, back)


def _binned(x: np.ndarray, y: np.ndarray, weights: np.ndarray, width: float) -> tuple[np.ndarray, ...]:
    """Two rows for each class in each bin, which sum any cubic as the bin's own do: Gauss's quadrature."""
    if not width > 1e-12 * np.ptp(x):
        return x, y, weights
    x, y, w = (array[weights > 0] for array in (x, y, weights))
    _, first, cell = np.unique(
        2 * np.floor((x - x.min()) / width) + y, return_index=True, return_inverse=True
    )
    totals, u = np.bincount(cell, w), (x - x[first][cell]) / width
    mean = np.bincount(cell, w * u) / totals
    variance, third = (np.bincount(cell, w * (u - mean[cell]) ** k) / totals for k in (2, 3))
    skew = third / (variance + 1e-30)
    root = np.sqrt(skew**2 + 4 * variance + 1e-30) * np.array([[-1], [1]])
    nodes, shares = x[first] + width * (mean + (skew + root) / 2), totals * (1 - skew / root) / 2
    return nodes.ravel(), np.tile(y[first], 2), shares.ravel()


@jit
def _fit(
    geometry: Geometry, rows: Sample, tiles: Tiles, batch: Queries, ridge: Array, count: Array | None
) -> tuple[Array, Array]:
    def over_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        return stage(rows, tiles, *args)

    return jax.vmap(lambda query: _one_query(over_rows, geometry, query, ridge, count))(batch)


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


def _spread(rows: Sample, *args: Any) -> Array:
    """The variance of the gradient, if a row of weight w stands for w rows."""
    terms, _, w = _weighted(rows, *args[:-1])
    squares = w**2 / jnp.where(rows.weights > 0, rows.weights, 1)
    return matmul(terms * (squares * logistic.curvature(matmul(args[-1], terms)))[None, :], terms.T)


def _one_query(
    over_rows: OverRows, geometry: Geometry, query: Queries, ridge: Array, count: Array | None
) -> tuple[Array, Array]:
    """`count` is how many rows a weight of 1 stands for, if standard errors are wanted."""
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
        return Proposal(step, decrement, mean_loss, _Ridge(matmul(inverse, ridge * theta), holds, inverse))

    def attempt(theta: Array, step: Array, proposal: Proposal) -> Attempt:
        reach = jnp.abs(step).sum()
        awake = anchor._replace(log_weight=jnp.where(reach < _SHORT, -jnp.inf, anchor.log_weight))

        def measured() -> Array:
            change = total(over_rows, _change, geometry, query, awake, centre, theta, step) / mass
            return change + ridge * matmul(theta + step / 2, step)

        return Attempt(when(reach >= _SHORT, measured, -proposal.decrement), proposal.cost, reach)

    zero = identity[0] * 0
    found = minimise(
        Stepper(propose, attempt), zero, _Ridge(zero, jnp.array(False), identity), _MAX_STEPS, _TOLERANCE
    )
    theta, (pull, holds, inverse) = found.point, found.memory
    status = first_status(
        (weight == 0, Status.NO_NEIGHBOURS),
        (found.status != Status.OK.value, found.status),
        (jnp.minimum(ones, zeros) <= ridge * weight, Status.ONE_CLASS),
        (holds, Status.RANK_DEFICIENT),
        (jnp.max(jnp.abs(pull)) > 0.1 + 100 * ridge * jnp.max(jnp.abs(theta)), Status.SEPARATED),
    )
    to_query = polynomial.recentre(identity, ((query.x - centre) / unit)[:, None], geometry.degree)
    to_query /= polynomial.monomials(unit, geometry.degree)[:, None]
    columns = [matmul(to_query, theta)]
    if count is not None:
        bread, meat = (
            matmul(to_query, inverse) / mass,
            total(over_rows, _spread, geometry, query, anchor, centre, theta),
        )
        columns.append(jnp.sqrt(jnp.maximum(jnp.sum(matmul(bread, meat) * bread, axis=1), 0) / count))
    return jnp.stack(columns, axis=1), status
