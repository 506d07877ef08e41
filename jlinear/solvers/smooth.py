"""Minimise a smooth cost: where Newton's method starts, and the sums that it steps on.

A Hessian costs several times as much as a gradient. So on many rows, a sample is fitted first, and its
Hessian serves for cheap steps on all the rows. Newton's method then usually needs one step.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.status import Status, first_status
from ..models.model import Model
from ..models.priors import Prior
from .factor import Factor, factorise, kept, solve, true_basis
from .least_squares import first_step
from .newton import Attempt, Proposal, Solution, Stepper, default_tolerance, minimise, newton_step
from .problem import Problem
from .separation import separating

_MANY_ROWS = 2**17
_LARGEST_SAMPLE = 2**18
_SAMPLE_STEPS = 20
_CHEAP_STEPS = 20


class Start(NamedTuple):
    point: Array
    basis: Array
    taken: Array  # the steps that it took to get here


class _Approach(NamedTuple):
    point: Array
    before: Array  # the point before the last step
    decrement: Array
    gearing: Array  # a step's reach over the root of its decrement, as measured on the sample
    steps: Array
    going: Array


def newton_stepper(problem: Problem) -> Stepper:
    def propose(point: Array, basis: Array) -> Proposal:
        factor = factorise(problem, point, basis)
        true, verdict = true_basis(problem, point, factor.basis, factor.concave)
        return _propose(problem.model, point, basis, factor._replace(basis=true), verdict, problem.prior)

    def attempt(point: Array, step: Array, _: Proposal) -> Attempt:
        return _with_prior(problem.trial(point, step), point, step, problem.prior)

    return Stepper(propose, attempt, functools.partial(separating, problem))


def first_point(problem: Problem, start: Array | None) -> Start:
    """The given start, or the step from the model's guess if that is better than θ = 0."""
    point, factor = first_step(problem)
    if start is not None or problem.model.guess is None:
        return _given(start, factor.basis)
    zero = _given(None, factor.basis).point
    return _guarded(point, factor.basis, _with_prior(problem.trial(zero, point), zero, point, problem.prior))


def smooth(problem: Problem, max_steps: int, start: Array | None, path: Array | None) -> Solution:
    def descend(method: Stepper, first: Start, tolerance: float) -> Solution:
        return minimise(method, first.point, first.basis, max_steps, tolerance, first.taken, path)

    count, method = problem.source.count, newton_stepper(problem)
    # An odd stride does not fall into step with rows that alternate.
    stride = max(17, count // _LARGEST_SAMPLE | 1)
    # Whoever allows few steps, or records them, wants Newton's own iterates.
    own = max_steps <= _SAMPLE_STEPS or path is not None or start is not None
    if own or count < _MANY_ROWS or count // stride < 64 * len(problem.prior.mean):
        return descend(method, first_point(problem, start), default_tolerance(problem.eps))

    # The last step's square is 1e-12 in float64. Each further digit would cost a pass.
    tolerance = problem.eps**0.375
    first, gearing = _from_a_sample(problem, stride, tolerance)

    def attempt(point: Array, step: Array, proposal: Proposal) -> Attempt:
        long, foreseen = _foresee(proposal, point, gearing, problem.prior, problem.frame.unit, tolerance)
        return when(long, lambda: method.attempt(point, step, proposal), foreseen)

    return descend(method._replace(attempt=attempt), first, tolerance)


def _from_a_sample(problem: Problem, stride: int, tolerance: float) -> tuple[Start, Array]:
    """A start that should be one step from the minimum, and the gearing that was measured on the way."""
    sample = dataclasses.replace(problem, source=problem.source.sample(stride))
    (point, basis, taken), rough = first_point(sample, None), newton_stepper(sample)._replace(separating=None)
    pilot = minimise(rough, point, basis, _SAMPLE_STEPS, 0.1, taken)
    usable, unusable, first = _usable(pilot)
    near = when(usable, lambda: _approach(problem, sample, pilot, tolerance), _begin(pilot.point))
    return when(
        unusable, lambda: first_point(problem, None), first._replace(point=near.point), "restart"
    ), near.gearing


def _approach(problem: Problem, sample: Problem, pilot: Solution, tolerance: float) -> _Approach:
    """Step with the sample's Hessian and the whole gradient, for as long as that converges quickly."""

    def advance(state: _Approach) -> _Approach:
        step, decrement = _descend(state.point, problem.slope(state.point), pilot.memory, problem.prior)
        reach = when(state.steps == 0, lambda: sample.trial(state.point, step).reach, state.gearing)
        return _take(state, step, decrement, reach, tolerance)

    return while_loop(lambda state: state.going, advance, _begin(pilot.point))


@jit
def _foresee(
    proposal: Proposal, point: Array, gearing: Array, prior: Prior, unit: Array, tolerance: float
) -> tuple[Array, Attempt]:
    """Whether a step needs a pass over the rows, and what the parabola says of one too short for that."""
    reach, change = gearing * jnp.sqrt(proposal.decrement), -proposal.decrement / 2
    bound = 2 * jnp.abs(proposal.step).sum() / unit  # for rows unlike the sample's: no entry of Z exceeds 2
    short = (reach <= tolerance) & (bound <= 100 * tolerance)
    return ~short, Attempt(change, proposal.cost + change - prior.change(point, proposal.step), reach)


@jit
def _given(start: Array | None, basis: Array) -> Start:
    return Start(jnp.where(kept(basis), 0 * basis[0] if start is None else start, 0), basis, jnp.int32(0))


@jit
def _guarded(point: Array, basis: Array, attempt: Attempt) -> Start:
    better = jnp.isfinite(attempt.cost) & ~(attempt.change > 0)
    return Start(jnp.where(better, point, 0), basis, better.astype(jnp.int32))


@jit
def _descend(point: Array, gradient: Array, basis: Array, prior: Prior) -> tuple[Array, Array]:
    return newton_step(gradient + prior.gaussian_gradient(point), functools.partial(solve, basis))


@jit
def _propose(
    model: Model, point: Array, last: Array, factor: Factor, verdict: Array, prior: Prior
) -> Proposal:
    # A likelihood loses all its curvature in a direction only when it is certain of each row that moves.
    flat = Status.INDEFINITE if model.harm is None else Status.SEPARATED
    status = first_status(((kept(last) & ~kept(factor.basis)).any(), flat))
    step, decrement = _descend(point, factor.gradient, factor.basis, prior)
    return Proposal(step, decrement, factor.cost, factor.basis, status, verdict)


@jit
def _with_prior(trial: Attempt, point: Array, step: Array, prior: Prior) -> Attempt:
    return trial._replace(change=trial.change + prior.change(point, step))


@jit
def _usable(pilot: Solution) -> tuple[Array, Array, Start]:
    usable = (pilot.status == Status.OK.value) & kept(pilot.memory).all()
    return usable, ~usable, Start(pilot.point, pilot.memory, jnp.int32(1))


@jit
def _begin(point: Array) -> _Approach:
    infinity = jnp.array(jnp.inf, point.dtype)
    return _Approach(point, point, infinity, infinity, jnp.int32(0), jnp.array(True))


@jit
def _take(state: _Approach, step: Array, decrement: Array, first_reach: Array, tolerance: float) -> _Approach:
    rate = jnp.where(state.steps == 0, 0.4, jnp.sqrt(decrement / state.decrement))
    gearing = jnp.where(state.steps == 0, first_reach / jnp.sqrt(decrement), state.gearing)
    reach = gearing * jnp.sqrt(decrement)
    # A sample that misjudges some direction shows itself by a long step or a slow rate.
    sound = (rate < 0.5) & (reach < 8)
    point = jnp.where(sound, state.point + step, jnp.where(rate < 1, state.point, state.before))
    going = sound & (1.5 * rate * reach > tolerance) & (state.steps + 1 < _CHEAP_STEPS)
    return _Approach(point, state.point, decrement, gearing, state.steps + 1, going)
