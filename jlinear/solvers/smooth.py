"""Minimise a smooth cost: where Newton's method starts, and the sums that it steps on.

A Hessian costs several times as much as a gradient. So on many rows, a sample is fitted first, and its
Hessian serves for cheap steps on all the rows. Newton's method then usually needs one step.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.status import Status, first_status
from .._core.types import Numbers
from ..models.model import Model
from ..models.priors import Prior
from .factor import Factor, factorise, identity, kept, solve, true_basis
from .newton import Attempt, Proposal, Solution, Stepper, default_tolerance, minimise, newton_step
from .problem import FitProblem
from .separation import separating

_MANY_ROWS = 2**17  # from which a sample is fitted first
_LARGEST_SAMPLE = 2**18  # rows
_LEAST_STRIDE = 17  # between the rows of the sample
_ROWS_PER_COEFFICIENT = 64  # that the sample must have
_SAMPLE_STEPS = 20  # the most on the sample
_SAMPLE_TOLERANCE = 0.1  # the reach of the last of them
_CHEAP_STEPS = 20  # the most with the sample's Hessian
# A sample that misjudges some direction shows itself by a long step or a slow rate of convergence.
_LONG_REACH = 8
_SLOW_RATE = 0.5
_FIRST_RATE = 0.4  # which is assumed until two steps show it


class _NewtonMemory(NamedTuple):
    basis: Array
    opening: Numbers  # whether the next step is the first


class _Start(NamedTuple):
    point: Numbers
    memory: _NewtonMemory
    taken: Array | int  # the steps that it took to get here


class _Approach(NamedTuple):
    point: Array
    before: Array  # the point before the last step
    decrement: Array
    reach_ratio: Array  # a step's reach over the root of its decrement, as measured on the sample
    steps: Array
    going: Array


def newton_stepper(problem: FitProblem) -> Stepper:
    """Steps of −H⁻¹ ∇J for the cost plus the prior, with the test of separation."""

    def propose(point: Array, memory: _NewtonMemory) -> Proposal:
        factor = factorise(problem, point, *memory)
        true, verdict = true_basis(problem, point, factor.basis, factor.concave)
        return _newton_proposal(
            problem.model, point, memory, factor._replace(basis=true), verdict, problem.prior
        )

    def attempt(point: Array, step: Array, _: Proposal) -> Attempt:
        return _with_prior(problem.trial(point, step), point, step, problem.prior)

    return Stepper(propose, attempt, functools.partial(separating, problem))


def smooth(problem: FitProblem, max_steps: int, start: Array | None, path: Array | None) -> Solution:
    """The minimum by Newton's method. On many rows, it starts from the fit to a sample."""
    method, first = _opening(problem, start)
    tolerance = default_tolerance(problem.eps)

    count = problem.source.count
    # An odd stride does not fall into step with rows that alternate.
    stride = max(_LEAST_STRIDE, count // _LARGEST_SAMPLE | 1)
    many = count >= _MANY_ROWS and count // stride >= _ROWS_PER_COEFFICIENT * len(problem.prior.mean)
    # Whoever allows few steps, or records them, wants Newton's own iterates.
    own = max_steps <= _SAMPLE_STEPS or path is not None or start is not None
    if many and not own:
        # The last step's square is 1e-12 in float64. Each further digit would cost a pass.
        tolerance = problem.eps**0.375
        first, reach_ratio = _from_a_sample(problem, first, stride, tolerance)
        method = _skipping_short_trials(method, problem, reach_ratio, tolerance)
    return _minimise_from(method, first, max_steps, tolerance, path)


def first_point(problem: FitProblem, start: Array | None) -> Solution:
    """The given start, or the step from the model's guess, and a basis that shows the design's rank."""
    method, first = _opening(problem, start)
    return _minimise_from(method._replace(separating=None), first, first.taken + 1, 0.0)


def _minimise_from(
    method: Stepper, first: _Start, max_steps: Numbers, tolerance: float, path: Array | None = None
) -> Solution:
    found = minimise(method, first.point, first.memory, max_steps, tolerance, first.taken, path)
    return found._replace(memory=found.memory.basis)


def _opening(problem: FitProblem, start: Array | None) -> tuple[Stepper, _Start]:
    """Newton's method, of which the opening step finds the design's rank, and goes where the guess leads.

    With a given start or no guess, that step only clears the aliased coefficients, and is not counted.
    """
    method = newton_stepper(problem)
    memory = _NewtonMemory(identity(problem.prior.mean), np.True_)
    zero = np.zeros(len(memory.basis), memory.basis.dtype)
    if start is None and problem.model.guess is not None:
        return method, _Start(zero, memory, 0)

    def propose(point: Array, memory: _NewtonMemory) -> Proposal:
        return _clearing(method.propose(point, memory), point)

    def attempt(point: Array, step: Array, proposal: Proposal) -> Attempt:
        needed, opening = _opening_trial(proposal)
        return when(needed, lambda: method.attempt(point, step, proposal), opening)

    return Stepper(propose, attempt, method.separating), _Start(zero if start is None else start, memory, -1)


def _skipping_short_trials(
    method: Stepper, problem: FitProblem, reach_ratio: Array, tolerance: float
) -> Stepper:
    """The same method, which spends no pass over the rows on trying a very short step."""

    def attempt(point: Array, step: Array, proposal: Proposal) -> Attempt:
        long, predicted = _predict_trial(
            proposal, point, reach_ratio, problem.prior, problem.frame.unit, tolerance
        )
        return when(long, lambda: method.attempt(point, step, proposal), predicted)

    return method._replace(attempt=attempt)


def _from_a_sample(problem: FitProblem, fresh: _Start, stride: int, tolerance: float) -> tuple[_Start, Array]:
    """A start that should be one step from the minimum, and the `reach_ratio` found on the way."""
    sample = dataclasses.replace(problem, source=problem.source.sample(stride))
    rough = _opening(sample, None)[0]._replace(separating=None)
    pilot = _minimise_from(rough, fresh, _SAMPLE_STEPS, _SAMPLE_TOLERANCE)
    usable = _is_usable(pilot)
    near = when(usable, lambda: _approach(problem, sample, pilot, tolerance), _begin_approach(pilot.point))
    return _either(
        usable, _Start(near.point, _NewtonMemory(pilot.memory, np.False_), 1), fresh
    ), near.reach_ratio


def _approach(problem: FitProblem, sample: FitProblem, pilot: Solution, tolerance: float) -> _Approach:
    """Step with the sample's Hessian and the whole gradient, for as long as that converges quickly."""

    def advance(state: _Approach) -> _Approach:
        step, decrement = _step_with_prior(
            state.point, problem.slope(state.point), pilot.memory, problem.prior
        )
        reach = when(state.steps == 0, lambda: sample.trial(state.point, step).reach, state.reach_ratio)
        return _take_cheap_step(state, step, decrement, reach, tolerance)

    return while_loop(lambda state: state.going, advance, _begin_approach(pilot.point))


@jit
def _predict_trial(
    proposal: Proposal, point: Array, reach_ratio: Array, prior: Prior, unit: Array, tolerance: float
) -> tuple[Array, Attempt]:
    """Whether a step needs a pass over the rows, and what the parabola says of one too short for that."""
    reach = reach_ratio * jnp.sqrt(proposal.decrement)
    change = -proposal.decrement / 2
    bound = 2 * jnp.abs(proposal.step).sum() / unit  # for rows unlike the sample's: no entry of Z exceeds 2
    short = (reach <= tolerance) & (bound <= 100 * tolerance)
    return ~short, Attempt(change, proposal.cost + change - prior.change(point, proposal.step), reach)


@jit
def _step_with_prior(point: Array, gradient: Array, basis: Array, prior: Prior) -> tuple[Array, Array]:
    return newton_step(gradient + prior.pull(point), functools.partial(solve, basis))


@jit
def _newton_proposal(
    model: Model, point: Array, last: _NewtonMemory, factor: Factor, verdict: Array, prior: Prior
) -> Proposal:
    # A likelihood loses all its curvature in a direction only when it is certain of each row that moves.
    if model.harm is None:
        flat = Status.INDEFINITE
    else:
        flat = Status.SEPARATED
    status = first_status(((kept(last.basis) & ~kept(factor.basis)).any(), flat))
    step, decrement = _step_with_prior(point, factor.gradient, factor.basis, prior)
    memory = _NewtonMemory(factor.basis, jnp.array(False))
    return Proposal(step, decrement, factor.cost, memory, status, verdict, last.opening)


@jit
def _clearing(proposal: Proposal, point: Array) -> Proposal:
    clear = jnp.where(kept(proposal.memory.basis), 0, -point)
    return proposal._replace(step=jnp.where(proposal.opening, clear, proposal.step))


@jit
def _opening_trial(proposal: Proposal) -> tuple[Array, Attempt]:
    """Whether a step needs a trial, and one that passes for the opening step, which does not."""
    zero = jnp.zeros_like(proposal.cost)
    return jnp.logical_not(proposal.opening), Attempt(zero, proposal.cost, zero)


@jit
def _with_prior(trial: Attempt, point: Array, step: Array, prior: Prior) -> Attempt:
    return trial._replace(change=trial.change + prior.change(point, step))


@jit
def _is_usable(pilot: Solution) -> Array:
    return (pilot.status == Status.OK.value) & kept(pilot.memory).all()


@jit
def _either(condition: Array, start: _Start, otherwise: _Start) -> _Start:
    return jax.tree.map(functools.partial(jnp.where, condition), start, otherwise)


@jit
def _begin_approach(point: Array) -> _Approach:
    infinity = jnp.array(jnp.inf, point.dtype)
    return _Approach(point, point, infinity, infinity, jnp.int32(0), jnp.array(True))


@jit
def _take_cheap_step(
    state: _Approach, step: Array, decrement: Array, first_reach: Array, tolerance: float
) -> _Approach:
    rate = jnp.where(state.steps == 0, _FIRST_RATE, jnp.sqrt(decrement / state.decrement))
    reach_ratio = jnp.where(state.steps == 0, first_reach / jnp.sqrt(decrement), state.reach_ratio)
    reach = reach_ratio * jnp.sqrt(decrement)
    sound = (rate < _SLOW_RATE) & (reach < _LONG_REACH)
    point = jnp.where(sound, state.point + step, jnp.where(rate < 1, state.point, state.before))
    going = sound & (1.5 * rate * reach > tolerance) & (state.steps + 1 < _CHEAP_STEPS)
    return _Approach(point, state.point, decrement, reach_ratio, state.steps + 1, going)
