"""The minimum of a smooth cost plus a prior, and its derivatives by the implicit function theorem.

At the minimum the gradient g(θ, data) is zero, so H dθ = −∂g/∂data · d data. That takes a few passes over
the rows however many steps the solver took, and no eigenvectors, so equal singular values do no harm.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Source, Table, Totals
from .._core.precision import matmul
from .._core.sharding import AnyMesh
from .._core.status import Status, first_status, is_usable
from .._core.twofold import Twofold
from ..models.model import Model
from ..models.priors import Prior
from .factor import kept, solve
from .firth import firth
from .frame import Frame, survey
from .lasso import lasso
from .least_squares import least_squares
from .problem import Problem, Solution
from .smooth import smooth


class Fit(NamedTuple):
    """The result of `fit`.

    Attributes:
        theta: The coefficients. They are NaN for bad input under a trace.
        status: A `Status`.
        steps: Newton or refinement steps, or the perceptron's epochs, the clean one included.
        cost: With `curvature=True`, the cost at θ without the prior.
        aliased: Which columns the earlier ones explain. Their coefficients are 0.
        separating: A direction in which the likelihood rises for ever, or zeros.
        factor: With `curvature=True`, B such that B Bᵀ is the inverse Hessian of cost plus prior.
        updates: How many times the perceptron changed θ.
    """

    theta: Array
    status: Array
    steps: Array
    cost: Any = None
    aliased: Any = None
    separating: Any = None
    factor: Any = None
    updates: Any = None


class Plan(NamedTuple):
    """The settings that are fixed at compile time."""

    model: Model
    firth: bool
    max_steps: int
    curvature: bool
    mesh: AnyMesh | None


def optimise(plan: Plan, source: Source, prior: Prior) -> Fit:
    """The fit to concrete rows. It is driven from Python."""
    return _optimise(plan, source, prior)[0]


@functools.partial(jax.jit, static_argnums=0)
def optimise_traced(plan: Plan, rows: Rows, prior: Prior) -> Fit:
    """The same as one compiled program, with derivatives."""
    return _implicit(plan, rows, prior)[0]


def _optimise(plan: Plan, source: Source, prior: Prior) -> tuple[Fit, Frame, Array, Array]:
    frame, scaled, status = survey(source, plan.model, prior)
    if plan.firth:
        solver = firth
    elif prior.l1 is not None:
        solver = lasso
    else:
        solver = least_squares if plan.model.shape == "quadratic" else smooth
    solution = solver(Problem(source, plan.model, frame, scaled), plan.max_steps)
    result = _report(solution, frame, scaled, status)
    result = result if plan.curvature else result._replace(factor=None, cost=None)
    return result, frame, solution.point, solution.basis


@jax.jit
def _report(solution: Solution, frame: Frame, prior: Prior, input_status: Array) -> Fit:
    theta = frame.theta(Twofold(solution.point, solution.low))
    aliased = ~kept(solution.basis)
    if prior.l1 is not None:
        aliased &= prior.l1 == 0
    status = first_status(
        (input_status != Status.OK.value, input_status),
        (~jnp.isfinite(theta).all(), Status.NON_FINITE),
        (solution.status != Status.OK.value, solution.status),
        (aliased.any(), Status.RANK_DEFICIENT),
    )
    theta = jnp.where(input_status == Status.OK.value, theta, jnp.nan)
    T = frame.matrix()
    separating, factor = matmul(T, solution.direction), matmul(T, solution.basis)
    return Fit(theta, status, solution.steps, solution.cost, aliased, separating, factor)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(plan: Plan, rows: Rows, prior: Prior) -> tuple[Fit, Frame, Array, Array]:
    return _optimise(plan, Table(rows, len(rows.X), plan.mesh), prior)


@_implicit.defjvp
def _implicit_jvp(plan: Plan, data: tuple[Rows, Prior], tangents: tuple[Rows, Prior]) -> Any:
    if plan.firth:
        raise NotImplementedError("a fit with firth=True has no derivatives; use a Gaussian prior instead")
    outputs = result, frame, point, basis = _implicit(plan, *data)
    frame, fixed = jax.lax.stop_gradient((frame, basis))
    T = frame.matrix()

    def total(measure: Any, rows: Rows, *args: Any) -> Any:
        return Table(rows, len(rows.X), plan.mesh).total(measure, plan.model, frame, *args).sums

    def gradient(point: Array, rows: Rows, prior: Prior) -> Array:
        theta = matmul(T, point)
        pull = prior.gaussian_gradient(theta)
        pull += 0 if prior.l1 is None else prior.l1 * jnp.sign(theta - prior.mean)
        return jnp.where(kept(fixed), total(_gradient, rows, point) + matmul(pull, T), 0)

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(lambda point: gradient(point, *data), (point,), (jnp.where(kept(fixed), vector, 0),))[
            1
        ]

    def refined(times: Any, vector: Array) -> Array:
        first = solve(fixed, vector)
        return first + solve(fixed, vector - times(first))

    # A coefficient that the lasso holds at the prior's mean moves with that mean.
    held = jnp.where(kept(fixed) | result.aliased, 0, tangents[1].mean / frame.scale)
    push = jax.jvp(gradient, (point, *data), (held, *tangents))[1]
    change = held - jax.lax.custom_linear_solve(hessian_times, push, refined, symmetric=True)
    # Where there is no minimum there is no derivative.
    change *= jnp.where(is_usable(result.status), 1, jnp.nan)

    zeros = jax.tree.map(lambda leaf: jax.custom_derivatives.zero_from_primal(leaf), outputs)
    moved, basis_change = zeros[0]._replace(theta=matmul(T, change)), zeros[3]
    if plan.curvature:

        def curved(point: Array, rows: Rows, prior: Prior) -> tuple[Array, Array]:
            cost, gram = total(_cost_and_gram, rows, point, basis)
            return cost, gram + matmul(result.factor.T, matmul(prior.precision, result.factor))

        cost, gram = jax.jvp(curved, (point, *data), (change, *tangents))[1]
        # This keeps B triangular and Bᵀ H B equal to I.
        basis_change = -matmul(basis, jnp.triu(gram) - jnp.diag(jnp.diagonal(gram)) / 2)
        moved = moved._replace(cost=cost, factor=matmul(T, basis_change))
    return outputs, (moved, zeros[1], change, basis_change)


def _margins(rows: Rows, frame: Frame, point: Array) -> tuple[Array, Array]:
    Z = frame.transform(rows.X)
    return Z, matmul(Z, point) + (0 if rows.offset is None else rows.offset)


def _gradient(rows: Rows, model: Model, frame: Frame, point: Array) -> Totals:
    Z, z = _margins(rows, frame, point)
    return Totals(matmul(rows.weights * model.error(z, rows.y), Z))


def _cost_and_gram(rows: Rows, model: Model, frame: Frame, point: Array, basis: Array) -> Totals:
    Z, z = _margins(rows, frame, point)
    Q, w = matmul(Z, basis), rows.weights
    return Totals((jnp.sum(w * model.loss(z, rows.y)), matmul(Q.T, (w * model.curvature(z))[:, None] * Q)))
