"""Least squares: factor, solve, then refine the solution against the rows.

This is iterative refinement. Small or ill-conditioned problems are refined in twice the working precision,
which gives the exact solution of the data as stored, correctly rounded but for a digit at most.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import twofold
from .._core.blocks import Rows, Totals
from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.status import Status, first_status
from .._core.twofold import Twofold
from ..models import chain_rule
from ..models.priors import Prior
from .factor import Factor, factorise, identity, solve
from .frame import Frame
from .newton import Solution, newton_step, record
from .problem import FitProblem


class _Refinement(NamedTuple):
    point: Twofold
    cost: Array
    size: Array  # of the last correction
    steps: Array
    converged: Array
    going: Array


def first_step(problem: FitProblem) -> tuple[Array, Factor]:
    """Minimise the cost's quadratic expansion about the model's guess. This also finds the design's rank."""
    factor = factorise(problem, None, identity(problem.prior.mean), np.True_)
    return _newton_point(factor, problem.prior), factor


def least_squares(problem: FitProblem, max_steps: int, start: Array | None, path: Array | None) -> Solution:
    """The first step lands on the minimum from any start. The others only refine it."""
    point, factor = first_step(problem)
    state, ill_conditioned, well_conditioned = _begin_refinement(point, factor)

    def refine(twice: bool) -> _Refinement:
        def correct(state: _Refinement) -> _Refinement:
            if twice:
                measure = _exact_gradient_and_cost
            else:
                measure = _gradient_and_cost
            gradient, cost = problem.source.total(measure, problem.frame, state.point).sums
            return _correct(state, gradient, cost, factor, problem.prior, problem.frame.unit, max_steps)

        return while_loop(lambda state: state.going, correct, state)

    if problem.small:
        return _as_solution(refine(twice=True), factor, path)
    plain = when(well_conditioned, lambda: refine(twice=False), state)
    return _as_solution(when(ill_conditioned, lambda: refine(twice=True), plain), factor, path)


def _gradient_and_cost(rows: Rows, frame: Frame, point: Twofold) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    error = chain_rule.margins(Z, point.high, offset) - y
    return Totals((chain_rule.gradient(Z, w * error), jnp.sum(w * error**2) / 2))


def _exact_gradient_and_cost(rows: Rows, frame: Frame, point: Twofold) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z = twofold.dot(Z, point, axis=1)
    if offset is not None:
        z = twofold.add(z, offset)
    error = twofold.add(z, -y)
    error = twofold.add(*error)
    gradient = twofold.dot(Z, twofold.multiply(w, error), axis=0)
    return Totals((gradient, jnp.sum(w * error.high**2) / 2))


@jit
def _newton_point(factor: Factor, prior: Prior) -> Array:
    gradient = factor.gradient + prior.pull(0 * factor.gradient)
    return newton_step(gradient, functools.partial(solve, factor.basis))[0]


@jit
def _begin_refinement(point: Array, factor: Factor) -> tuple[_Refinement, Array, Array]:
    size = jnp.array(jnp.inf, point.dtype)
    state = _Refinement(
        twofold.lift(point), factor.cost, size, jnp.int32(0), jnp.array(False), jnp.array(True)
    )
    return state, factor.passes > 1, factor.passes <= 1


@jit
def _correct(
    state: _Refinement,
    gradient: Array | Twofold,
    cost: Array,
    factor: Factor,
    prior: Prior,
    unit: Array,
    max_steps: int,
) -> _Refinement:
    twice = isinstance(gradient, Twofold)
    step = -solve(factor.basis, twofold.add(gradient, prior.pull(state.point.high)).rounded())
    point = twofold.add(state.point.high, state.point.low + step)
    size = jnp.abs(step).max()
    # Each correction leaves `doubt` of itself undone. Twice the precision is worth waiting to see it so.
    if twice:
        left = size
    else:
        left = size * factor.doubt
    small = left <= jnp.finfo(step.dtype).eps * jnp.maximum(jnp.abs(point.high).max(), unit)
    converged = small | (size > state.size / 2)
    going = ~converged & jnp.isfinite(step.sum()) & (state.steps + 1 < max_steps)
    return _Refinement(point, cost, size, state.steps + 1, converged, going)


@jit
def _as_solution(state: _Refinement, factor: Factor, path: Array | None) -> Solution:
    status = first_status((~state.converged, Status.MAX_STEPS))
    path = record(path, 1, state.point.high)
    return Solution(*state.point, state.cost, factor.basis, 0 * state.point.low, state.steps, status, path)
