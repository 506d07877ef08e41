"""Newton's method, θ ← θ − H⁻¹ ∇J, with a line search. One fit, a batch and a local fit all run this loop.

A `Stepper` supplies the sums, so the loop knows no model. Progress is measured by a step's reach: the most
that it moves any row's z, which no column's unit can change.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.precision import matmul
from .._core.status import Status, first_status

_MAX_TRIALS = 24
# Ordinary fits have converged by this step, so only the others pay for the test of separation.
_SUSPECT_AFTER, _SUSPECT_REACH = 11, 0.01

Memory = Any  # a pytree that a method carries from step to step, such as the Hessian's factor


class Proposal(NamedTuple):
    step: Array
    decrement: Array  # −stepᵀ ∇J
    cost: Array  # before the step
    memory: Memory
    status: Array | int = Status.OK.value  # anything but OK ends the fit
    verdict: Array | int = Status.OK.value  # the status if the fit converges here


class Attempt(NamedTuple):
    change: Array  # of the cost plus any penalty
    cost: Array  # after the step
    reach: Array


class Stepper(NamedTuple):
    propose: Callable[[Array, Memory], Proposal]  # from the point
    attempt: Callable[[Array, Array, Proposal], Attempt]  # from the point and a step
    separating: Callable[[Array, Array], Array] | None = None  # from the same: a direction, or zeros


class Solution(NamedTuple):
    """What a solver found."""

    point: Array
    low: Array  # further digits of the point
    cost: Array  # without the prior
    memory: Memory
    direction: Array  # along which the cost falls for ever, else zeros
    steps: Array
    status: Array
    path: Array | None = None  # the point after each step, of which the last fills the rest


def newton_step(gradient: Array, inverse_hessian: Callable[[Array], Array]) -> tuple[Array, Array]:
    """−H⁻¹ ∇J, and its decrement."""
    step = -inverse_hessian(gradient)
    return step, -matmul(step, gradient)


def default_tolerance(eps: float) -> float:
    """The reach of the last step, 1e-9 in float64. It bounds the Hessian's error, and its square θ's."""
    return eps**0.575


class _State(NamedTuple):
    solution: Solution
    step: Array
    decrement: Array
    suspect: Array
    going: Array


class _LineSearch(NamedTuple):
    step: Array  # the next one to try
    fraction: Array  # of the whole step, which that is
    good: Array  # the best fraction so far, or 0
    bad: Array  # the least that has failed
    best: Attempt
    full_reach: Array
    trials: Array
    going: Array


def minimise(
    method: Stepper,
    start: Array,
    memory: Memory,
    max_steps: int,
    tolerance: float,
    taken: Array | int = 0,
    path: Array | None = None,
) -> Solution:
    """Step from `start` until a step's reach is within `tolerance`, or the cost proves to have no minimum.

    `taken` is how many of the steps it took to find the start.
    """

    def iterate(state: _State) -> _State:
        point = state.solution.point
        proposal = method.propose(point, state.solution.memory)

        def try_step(search: _LineSearch) -> _LineSearch:
            return _judge(search, proposal, method.attempt(point, search.step, proposal), tolerance)

        search = while_loop(lambda search: search.going, try_step, _begin_search(proposal))
        state = _advance(state, proposal, search, max_steps, tolerance)
        if (separating := method.separating) is None:
            return state
        return when(
            state.suspect,
            lambda: _stop(state, separating(state.solution.point, state.step)),
            state,
            "suspect",
        )

    state = _begin(start, memory, taken, max_steps, path)
    return while_loop(lambda state: state.going, iterate, state).solution


@jit
def _begin(start: Array, memory: Memory, taken: Array, max_steps: int, path: Array | None) -> _State:
    zeros, infinity, steps = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype), jnp.int32(taken)
    status, path = jnp.int32(Status.MAX_STEPS), record(path, steps, start)
    solution = Solution(start, zeros, infinity, memory, zeros, steps, status, path)
    return _State(solution, zeros, infinity, jnp.array(False), steps < max_steps)


def record(path: Array | None, steps: Array | int, point: Array) -> Array | None:
    """The path with this point from this step on."""
    if path is None:
        return None
    return jnp.where(jnp.arange(len(path), dtype=jnp.int32)[:, None] >= steps, point[None], path)


@jit
def _begin_search(proposal: Proposal) -> _LineSearch:
    zero, one = jnp.arange(2, dtype=proposal.step.dtype)
    going = (proposal.status == Status.OK.value) & jnp.isfinite(proposal.step.sum())
    return _LineSearch(
        proposal.step, one, zero, one, Attempt(zero, proposal.cost, one), one, jnp.int32(0), going
    )


@jit
def _judge(search: _LineSearch, proposal: Proposal, attempt: Attempt, tolerance: float) -> _LineSearch:
    """Keep a step that lowers the objective enough (Armijo's rule), and choose the next to try.

    Where the loss is nearly straight, the whole step may be 10¹⁶ times too long. So each cut is deeper than
    the last, and once a step succeeds, the ratio between it and the last failure is halved in its logarithm.
    """
    enough = attempt.change <= jnp.minimum(search.best.change, -1e-4 * search.fraction * proposal.decrement)
    better = enough | ((search.good == 0) & (attempt.reach <= tolerance) & jnp.isfinite(attempt.change))
    good, bad = (
        jnp.where(better, search.fraction, search.good),
        jnp.where(better, search.bad, search.fraction),
    )
    fraction = jnp.where(good == 0, bad**2 / 2, jnp.sqrt(good) * jnp.sqrt(bad))
    return _LineSearch(
        fraction * proposal.step,
        fraction,
        good,
        bad,
        jax.tree.map(lambda new, old: jnp.where(better, new, old), attempt, search.best),
        jnp.where(search.trials == 0, attempt.reach, search.full_reach),
        search.trials + 1,
        (bad > 2.01 * good) & (fraction > 0) & (search.trials + 1 < _MAX_TRIALS),
    )


@jit
def _advance(
    state: _State, proposal: Proposal, line: _LineSearch, max_steps: int, tolerance: float
) -> _State:
    old, moved, reach = state.solution, line.good > 0, line.full_reach
    step = jnp.where(moved, line.good * proposal.step, state.step)
    point = jnp.where(moved, old.point + step, old.point)

    # Where z is tiny every step is short, so a step must also promise next to nothing. Short steps that no
    # longer shrink are rounding noise, and the data allow no better.
    size, stalled = jnp.abs(proposal.cost), proposal.decrement >= state.decrement
    settled = (reach <= tolerance) & ((proposal.decrement <= tolerance**1.5 * size) | stalled)
    slight = proposal.decrement <= jnp.finfo(point.dtype).eps ** 0.5 * size
    converged = moved & (settled | ((reach <= tolerance**0.5) & stalled & slight))
    status = first_status(
        (~jnp.isfinite(proposal.step.sum() + proposal.cost), Status.NON_FINITE),
        (proposal.status != Status.OK.value, proposal.status),
        (converged, proposal.verdict),
        (True, Status.MAX_STEPS),
    )
    solution = Solution(
        point,
        old.low,
        line.best.cost,
        jax.tree.map(lambda new, old: jnp.where(moved, new, old), proposal.memory, old.memory),
        jnp.where(status == Status.SEPARATED.value, step, 0),
        old.steps + 1,
        status,
        record(old.path, old.steps + 1, point),
    )
    going = moved & ~converged & (solution.steps < max_steps)
    slow = (solution.steps >= _SUSPECT_AFTER) & (reach > _SUSPECT_REACH)
    return _State(
        solution, step, proposal.decrement, jnp.where(going, slow, status != Status.OK.value), going
    )


@jit
def _stop(state: _State, direction: Array) -> _State:
    """End the fit if `direction` is not zero."""
    found, solution = direction.any(), state.solution
    solution = solution._replace(
        direction=jnp.where(found, direction, solution.direction),
        status=first_status((found, Status.SEPARATED), (True, solution.status)),
    )
    return state._replace(solution=solution, going=state.going & ~found)
