"""Local quantiles at one query, as in Yu and Jones (1998), "Local linear quantile regression".

The solver is that of `fit`. Its minimum passes through a few rows, and those alone give its derivatives.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Source, Totals
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models import chain_rule
from ..models.quantile import Quantile
from ..solvers.factor import kept
from ..solvers.frame import Frame
from ..solvers.pinball import density, vertex
from ..solvers.pinball.solve import MAX_STEPS, SharedStart, each_level, minimum_of, start_of

# Adds up `term(rows, *args)` over the neighbours, in a way that has derivatives.
Adder = Callable[..., tuple[Array, Array]]


def fit_quantiles(
    model: Quantile, near: Source, add_up: Adder, frame: Frame, to_query: Array, errors: bool
) -> tuple[Array, Array]:
    """The polynomials (terms, levels) about the query, and the status. `near` has no derivatives.

    The levels' polynomials are sorted by their values, so they do not cross. With `errors`, as many further
    columns hold the standard errors.
    """
    start = start_of(near, frame)

    def one(level: Array) -> tuple[Array, Array, Array]:
        found = minimum_of(start, level, MAX_STEPS)
        # A fit that found no minimum stands still.
        basis = jnp.where(found.status == Status.OK.value, found.basis, 0)
        move = vertex.last_move(basis, *add_up(vertex.equations, found.plane, basis))
        spread = jnp.zeros_like(level)
        if errors:
            spread = jnp.sqrt(level * (1 - level)) / density.overall(near, found.plane, level)
        return found.plane.point + move, found.status, spread

    points, statuses, spreads = each_level(one, model, start.basis)
    coefficients = matmul(to_query, points.T)
    if model.outputs > 1:
        coefficients = coefficients[:, jnp.argsort(coefficients[0])]
    if errors:
        coefficients = jnp.hstack([coefficients, _unit_errors(start, to_query)[:, None] * spreads[None]])
    worst = statuses.max()
    aliased = ~kept(start.basis).all()
    return coefficients, first_status((worst != Status.OK.value, worst), (aliased, Status.RANK_DEFICIENT))


def _unit_errors(start: SharedStart, to_query: Array) -> Array:
    """The standard errors of least squares on noise of SD 1.

    A quantile's are these times √(level (1 − level)) / density. The density is taken as one number for the
    neighbourhood, which has too few rows near the fit to show more.
    """
    meat = start.design.source.total(_squared_weights, start.basis).sums
    bread = matmul(to_query, start.basis)
    return jnp.sqrt(jnp.maximum(jnp.sum(matmul(bread, meat) * bread, axis=1), 0))


def _squared_weights(rows: Rows, basis: Array) -> Totals:
    terms = jnp.where(rows.weights[:, None] > 0, rows.X, 0)
    return Totals(chain_rule.hessian(terms, rows.weights**2, basis))
