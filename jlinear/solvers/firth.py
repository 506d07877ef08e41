"""Firth's correction: minimise cost − ½ log det H, which has a finite minimum even under separation.

Its gradient is that of the plain cost after each row gains its leverage in weight, half for each class.
Steps use the Hessian of those augmented rows. They converge linearly, so the tolerance is tighter.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Totals
from .._core.precision import matmul
from .._core.status import Status
from ..models.model import Model
from .factor import Factor, factorise, kept, orthonormalise, solve
from .frame import Frame
from .least_squares import first_step
from .newton import Attempt, Method, Proposal, minimise
from .problem import Problem, Solution


def firth(problem: Problem, max_steps: int) -> Solution:
    def propose(point: Array, basis: Array) -> Proposal:
        factor = factorise(problem, point, basis)
        augmented = problem.source.total(_augmented, problem.model, problem.frame, point, factor.basis)
        return _propose(factor, *augmented.sums)

    def attempt(point: Array, step: Array, basis: Array) -> Attempt:
        return _attempt(*problem.trial(point, step), factorise(problem, point + step, basis).basis, basis)

    start, factor = first_step(problem)
    return minimise(Method(propose, attempt, None), start, factor.basis, max_steps, problem.eps**0.75)


def leverage(model: Model, z: Array, w: Array, Q: Array) -> Array:
    """Each row's leverage, from rows Q in a basis that makes the Hessian the identity."""
    return w * model.curvature(z) * jnp.sum(Q**2, axis=1)


def penalty_error(model: Model, z: Array, leverage: Array) -> Array:
    """What the penalty adds to each row's w (h − y)."""
    return leverage * (model.h(z) - 0.5)


def _augmented(rows: Rows, model: Model, frame: Frame, point: Array, basis: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z, Q = matmul(Z, point) + offset, matmul(Z, basis)
    gain = leverage(model, z, w, Q)
    gradient = matmul(w * model.error(z, y) + penalty_error(model, z, gain), Q)
    return Totals((gradient, matmul(Q.T, ((w + gain) * model.curvature(z))[:, None] * Q)))


def _penalty(basis: Array) -> Array:
    """−½ log det H, since H⁻¹ = B Bᵀ and B is triangular."""
    return jnp.sum(jnp.log(jnp.where(kept(basis), jnp.diagonal(basis), 1)))


@jax.jit
def _propose(factor: Factor, gradient: Array, hessian: Array) -> Proposal:
    step = -solve(orthonormalise(hessian)[0], gradient)
    objective = factor.cost + _penalty(factor.basis)
    return Proposal(
        objective, matmul(factor.basis, step), -matmul(gradient, step), factor.basis, jnp.int32(Status.OK)
    )


@jax.jit
def _attempt(cost: Array, reach: Array, basis: Array, last_basis: Array) -> Attempt:
    singular = (kept(basis) != kept(last_basis)).any()
    return Attempt(jnp.where(singular, jnp.inf, cost + _penalty(basis)), cost, reach)
