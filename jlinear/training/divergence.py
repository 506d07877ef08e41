"""Whether a run of `train` that did not overflow has diverged.

Only differences of the cost are used, so a constant added to it changes nothing. Each test has a cheap gate,
which an ordinary run does not pass.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .._core.types import PyTree
from ..models.logistic import J_c
from .descent import Inputs, Plan, Point, all_rows, cost_of, evaluate, spread

# How many rows are tried for the one that is fitted best.
_SAMPLED_ROWS = 16
_FAR = 2.0**20  # how many times the size of θ a probe goes out, to see whether the cost has a floor
_NEGLIGIBLE = 1e-4  # a change in the gradient, as a share of its size


def rose(plan: Plan, inputs: Inputs, point: Point) -> Array:
    """Whether the cost ended more than twice as far above its floor as it began."""
    return _if(_is_higher(point), _has_doubled, plan, inputs, point)


def fell(plan: Plan, inputs: Inputs, start: Point, point: Point) -> Array:
    """Whether the cost falls for ever in the direction that the run took, as a likelihood does."""
    if plan.cost is J_c:  # It is known to have no floor, so nothing need be tested.
        return point.cost < start.cost
    return _if(_is_no_flatter(start, point), _is_bottomless, plan, inputs, start, point)


def _if(gate: Array, test: Callable[..., Array], plan: Plan, *args: PyTree) -> Array:
    if not isinstance(gate, jax.core.Tracer):
        if gate:
            return test(plan, *args)
        return gate
    return jax.lax.cond(gate, functools.partial(test, plan), lambda *_: jnp.array(False), *args)


@jax.jit
def _is_higher(point: Point) -> Array:
    # At an exact fit the cost is rounding noise, which may double while θ stands still.
    first = point.state.first_theta
    moved = optax.tree.norm(optax.tree.sub(point.theta, first))
    has_moved = moved > jnp.finfo(moved.dtype).eps ** 0.5 * optax.tree.norm(first)
    return has_moved & (point.cost > point.state.first_cost)


@jax.jit(static_argnums=0)
def _has_doubled(plan: Plan, inputs: Inputs, point: Point) -> Array:
    data = all_rows(plan, inputs)
    first = point.state.first_theta
    first_cost = point.state.first_cost

    def as_one_row(row: Array) -> Array:
        copies = spread(plan, jax.tree.map(lambda a: jnp.broadcast_to(a[row][None], a.shape), data))
        return jnp.stack([cost_of(plan, theta, copies) for theta in (first, point.theta)])

    # The floor is what the cost would be if every row were fitted as well as the best one.
    count = min(_SAMPLED_ROWS, plan.rows)
    costs = jax.lax.map(as_one_row, jnp.array([i * plan.rows // count for i in range(count)]))
    floor = jnp.min(jnp.where(jnp.isfinite(costs), jnp.minimum(costs, first_cost), first_cost))
    return (point.cost - first_cost > first_cost - floor) & ~_rises_when_healthy(plan, data, point)


def _rises_when_healthy(plan: Plan, data: PyTree, point: Point) -> Array:
    """As J_p does: it is in proportion to θ, and at its kink at θ = 0 every step goes uphill."""
    first = point.state.first_theta
    slope = evaluate(plan, first, data)[1]
    beside = evaluate(plan, optax.tree.add_scale(first, -(_FAR**-3), slope), data)[1]
    shrunk = evaluate(plan, optax.tree.scale(_FAR**-2, point.theta), data)[1]
    change = optax.tree.norm(optax.tree.sub(shrunk, point.gradient))
    size = optax.tree.norm(shrunk)
    is_proportional = change < _NEGLIGIBLE * size
    starts_at_a_kink = optax.tree.vdot(slope, beside) < _NEGLIGIBLE * optax.tree.vdot(slope, slope)
    return is_proportional | starts_at_a_kink


@jax.jit
def _is_no_flatter(start: Point, point: Point) -> Array:
    way = optax.tree.sub(point.theta, start.theta)
    before, after = (optax.tree.vdot(p.gradient, way) for p in (start, point))
    return (after < 0) & (after < before + 1e-5 * abs(before))


@jax.jit(static_argnums=0)
def _is_bottomless(plan: Plan, inputs: Inputs, start: Point, point: Point) -> Array:
    way = optax.tree.sub(point.theta, start.theta)
    data = all_rows(plan, inputs)
    way = optax.tree.scale(_FAR * (1 + optax.tree.norm(point.theta)) / optax.tree.norm(way), way)
    far, farther = (cost_of(plan, optax.tree.add_scale(point.theta, k, way), data) for k in (1.0, 2.0))
    return (farther == -jnp.inf) | (farther - far < optax.tree.vdot(point.gradient, way) / 2)
