"""Newton's method with a backtracking line search. A `Method` supplies the sums, so it knows no model.

Progress is measured by a step's reach, the most that it moves any row's z. That has no units, and for the
logistic loss a Newton step of reach below 1 proves that a finite minimum exists.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.flow import when, while_loop
from .._core.status import Status, first_status
from .problem import Solution

# A step of this reach changes no row's curvature by more than a tenth, so it is sure to descend.
_SAFE_REACH = 0.1
# A step that fails is cut to this reach at most.
_LONGEST_RETRY = 8.0
_MAX_TRIALS = 30
# Ordinary fits have converged by now, so only the others pay for the test of separation.
_SUSPECT_AFTER = 11


class Proposal(NamedTuple):
    objective: Array  # cost plus penalty, before the step
    step: Array
    decrement: Array  # stepᵀ H step
    basis: Array  # the Hessian's factor
    status: Array  # anything but OK ends the fit


class Attempt(NamedTuple):
    objective: Array  # cost plus penalty, after the step
    cost: Array
    reach: Array


class Method(NamedTuple):
    propose: Callable[[Array, Array], Proposal]  # from the point and the last basis
    attempt: Callable[[Array, Array, Array], Attempt]  # from the point, a step and the basis
    separating: Callable[[Array, Array], Array] | None  # from the point and a step: a direction, or zeros


class _Search(NamedTuple):
    step: Array
    fraction: Array
    full_reach: Array
    cost: Array
    trials: Array
    accepted: Array
    going: Array


class _State(NamedTuple):
    solution: Solution
    step: Array
    decrement: Array
    suspect: Array
    going: Array


def default_tolerance(eps: float) -> float:
    """The reach of the last step, 1e-9 in float64. It bounds the Hessian's error, and its square θ's."""
    return eps**0.575


def minimise(
    method: Method, start: Array, basis: Array, max_steps: int, tolerance: float, taken: int = 1
) -> Solution:
    """Step from `start` until a step's reach is within `tolerance`, or the data prove to be separated.

    `taken` is how many of the steps it took to find the start.
    """

    def iterate(state: _State) -> _State:
        point = state.solution.point
        proposal = method.propose(point, state.solution.basis)

        def try_step(search: _Search) -> _Search:
            return _judge(search, proposal, method.attempt(point, search.step, proposal.basis))

        search = while_loop(lambda search: search.going, try_step, _begin_search(proposal, state))
        state = _advance(state, proposal, search, max_steps, tolerance)
        if (separating := method.separating) is None:
            return state
        return when(state.suspect, lambda: _stop(state, separating(state.solution.point, state.step)), state)

    state = _begin(start, basis, taken)
    if taken >= max_steps:
        return state.solution._replace(cost=method.attempt(start, state.step, basis).cost)
    return while_loop(lambda state: state.going, iterate, state).solution


@jax.jit
def _begin(start: Array, basis: Array, taken: int) -> _State:
    zeros, infinity = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    solution = Solution(start, zeros, infinity, basis, zeros, jnp.int32(taken), jnp.int32(Status.MAX_STEPS))
    return _State(solution, zeros, infinity, jnp.array(False), jnp.array(True))


@jax.jit
def _begin_search(proposal: Proposal, state: _State) -> _Search:
    one = jnp.ones((), proposal.step.dtype)
    going = (proposal.status == Status.OK.value) & jnp.isfinite(proposal.step.sum())
    return _Search(proposal.step, one, one, state.solution.cost, jnp.int32(0), jnp.array(False), going)


@jax.jit
def _judge(search: _Search, proposal: Proposal, attempt: Attempt) -> _Search:
    """Accept the step if it lowers the objective enough (Armijo's rule), and else shorten it."""
    rounding = 16 * jnp.finfo(attempt.cost.dtype).eps * jnp.abs(proposal.objective)
    wanted = proposal.objective - 1e-4 * search.fraction * proposal.decrement + rounding
    accepted = (attempt.objective <= wanted) | (attempt.reach <= _SAFE_REACH)
    cut = jnp.where(accepted, 1, jnp.minimum(0.5, _LONGEST_RETRY / attempt.reach))
    return _Search(
        search.step * cut,
        search.fraction * cut,
        jnp.where(search.trials == 0, attempt.reach, search.full_reach),
        jnp.where(accepted, attempt.cost, search.cost),
        search.trials + 1,
        accepted,
        ~accepted & (search.trials + 1 < _MAX_TRIALS),
    )


@jax.jit
def _advance(state: _State, proposal: Proposal, search: _Search, max_steps: int, tolerance: float) -> _State:
    old, moved, reach = state.solution, search.accepted, search.full_reach
    # Short steps that no longer shrink are rounding noise, and the data allow no better.
    at_floor = (reach <= tolerance**0.5) & (proposal.decrement >= state.decrement)
    converged = moved & ((reach <= tolerance) | at_floor)
    status = first_status(
        (proposal.status != Status.OK.value, proposal.status),
        (~jnp.isfinite(proposal.step.sum()), Status.NON_FINITE),
        (~converged, Status.MAX_STEPS),
    )
    step = jnp.where(moved, search.step, state.step)
    solution = Solution(
        jnp.where(moved, old.point + step, old.point),
        old.low,
        search.cost,
        jnp.where(moved, proposal.basis, old.basis),
        jnp.where(status == Status.SEPARATED.value, step, 0),
        old.steps + 1,
        status,
    )
    going = moved & ~converged & (solution.steps < max_steps)
    late = (solution.steps >= _SUSPECT_AFTER) | ~going
    suspect = late & (reach > _SAFE_REACH) & (status != Status.NON_FINITE.value)
    return _State(solution, step, proposal.decrement, suspect, going)


@jax.jit
def _stop(state: _State, direction: Array) -> _State:
    """End the fit if `direction` is not zero."""
    found, solution = direction.any(), state.solution
    solution = solution._replace(
        direction=jnp.where(found, direction, solution.direction),
        status=first_status((found, Status.SEPARATED), (True, solution.status)),
    )
    return state._replace(solution=solution, going=state.going & ~found)
