"""Minimise a smooth cost, such as the logistic one, by Newton's method.

A Hessian costs several times as much as a gradient. So on many rows, a sample is fitted first, and its
Hessian serves for cheap steps on all the rows. Newton's method then usually needs one step.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.flow import when, while_loop
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.priors import Prior
from .factor import Factor, factorise, kept, solve
from .least_squares import first_step
from .newton import Attempt, Method, Proposal, default_tolerance, minimise
from .problem import Problem, Solution
from .separation import separating

_MANY_ROWS = 2**17
_LARGEST_SAMPLE = 2**18
_SAMPLE_STEPS = 20
_CHEAP_STEPS = 20


class _Approach(NamedTuple):
    point: Array
    before: Array  # the point before the last step
    decrement: Array
    steps: Array
    going: Array


def newton_method(problem: Problem) -> Method:
    def propose(point: Array, basis: Array) -> Proposal:
        return _propose(point, basis, factorise(problem, point, basis), problem.prior)

    def attempt(point: Array, step: Array, basis: Array) -> Attempt:
        return _attempt(point, step, problem.trial(point, step), problem.prior)

    return Method(propose, attempt, functools.partial(separating, problem))


def smooth(problem: Problem, max_steps: int) -> Solution:
    def from_scratch(problem: Problem) -> tuple[Array, Array]:
        point, factor = first_step(problem)
        return point, factor.basis

    count = problem.source.count
    # An odd stride does not fall into step with rows that alternate.
    stride = max(17, count // _LARGEST_SAMPLE | 1)
    # Whoever allows few steps wants Newton's own iterates, and the sample's steps would go uncounted.
    if count < _MANY_ROWS or count // stride < 64 * len(problem.frame.scale) or max_steps <= _SAMPLE_STEPS:
        return minimise(
            newton_method(problem), *from_scratch(problem), max_steps, default_tolerance(problem.eps)
        )

    sample = dataclasses.replace(problem, source=problem.source.sample(stride))
    pilot = minimise(
        newton_method(sample)._replace(separating=None), *from_scratch(sample), _SAMPLE_STEPS, 0.1
    )
    # The last step's square is 1e-12 in float64. Each further digit would cost a pass.
    tolerance = problem.eps**0.375
    usable, unusable = _usable(pilot)
    start = when(usable, lambda: _approach(problem, sample, pilot, tolerance), pilot.point), pilot.basis
    start = when(unusable, lambda: from_scratch(problem), start)
    return minimise(newton_method(problem), *start, max_steps, tolerance)


def _approach(problem: Problem, sample: Problem, pilot: Solution, tolerance: float) -> Array:
    """Step with the sample's Hessian and the whole gradient, for as long as that converges quickly."""

    def advance(state: _Approach) -> _Approach:
        step, decrement = _descend(state.point, problem.slope(state.point)[0], pilot.basis, problem.prior)
        return _take(state, step, decrement, sample.trial(state.point, step)[1], tolerance)

    return while_loop(lambda state: state.going, advance, _begin(pilot.point)).point


@jax.jit
def _descend(point: Array, gradient: Array, basis: Array, prior: Prior) -> tuple[Array, Array]:
    """Newton's step −H⁻¹ ∇J, and its decrement."""
    gradient = gradient + prior.gaussian_gradient(point)
    return -solve(basis, gradient), jnp.sum(matmul(gradient, basis) ** 2)


@jax.jit
def _propose(point: Array, last_basis: Array, factor: Factor, prior: Prior) -> Proposal:
    # A direction loses all its curvature only when every row that it moves is classified with certainty.
    status = first_status(((kept(last_basis) & ~kept(factor.basis)).any(), Status.SEPARATED))
    step, decrement = _descend(point, factor.gradient, factor.basis, prior)
    return Proposal(factor.cost + prior.cost(point), step, decrement, factor.basis, status)


@jax.jit
def _attempt(point: Array, step: Array, trial: tuple[Array, Array], prior: Prior) -> Attempt:
    cost, reach = trial
    return Attempt(cost + prior.cost(point + step), cost, reach)


@jax.jit
def _usable(pilot: Solution) -> tuple[Array, Array]:
    usable = (pilot.status == Status.OK.value) & kept(pilot.basis).all()
    return usable, ~usable


@jax.jit
def _begin(point: Array) -> _Approach:
    return _Approach(point, point, jnp.array(jnp.inf, point.dtype), jnp.int32(0), jnp.array(True))


@jax.jit
def _take(state: _Approach, step: Array, decrement: Array, reach: Array, tolerance: float) -> _Approach:
    rate = jnp.where(state.steps == 0, 0.4, jnp.sqrt(decrement / state.decrement))
    # A sample that misjudges some direction shows itself by a long step or a slow rate.
    sound = (rate < 0.5) & (reach < 8)
    point = jnp.where(sound, state.point + step, jnp.where(rate < 1, state.point, state.before))
    going = sound & (2 * rate * reach > tolerance) & (state.steps + 1 < _CHEAP_STEPS)
    return _Approach(point, state.point, decrement, state.steps + 1, going)
