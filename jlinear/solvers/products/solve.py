"""A whole fit by products: its input, its status, and its derivatives by the implicit function theorem."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import platforms, sparse
from ..._core.blocks import Rows
from ..._core.checks import is_concrete
from ..._core.compiled import jit
from ..._core.flow import fetched, scan, when
from ..._core.precision import check_digits, namespace, rounded
from ..._core.status import Status, first_status, is_usable
from ..._core.types import Numbers, PyTree
from ...models.chain_rule import OfRow, shielded, weigh
from ...models.model import Model
from ...models.priors import Prior
from ..optimum import Fit, FitPlan
from ..quadratic import Linear, conjugate_gradients
from .design import design_of
from .problem import ProductProblem
from .steps import descend


def fit_by_products(
    plan: FitPlan, rows: Rows, prior: Prior, start: Numbers, intercept: bool, strengths: Numbers = None
) -> tuple[Fit, Array | None]:
    """The fit and any recorded path. With `strengths` there is a fit for each, which starts from the last.

    The prior is expanded for one column of θ, with a vector for its precision.
    """
    if plan.model.width is not None and not plan.model.convex:
        raise ValueError(
            f"{plan.model!r} has a vector z, so a sparse or very wide fit needs its promise convex=True"
        )
    dtype = prior.mean.dtype
    check_digits("X", rows.X, dtype)
    check_digits("y", rows.y, dtype)
    if rows.weights is None:
        rows = rows._replace(weights=np.ones(len(rows.y), dtype))
    settings = prior, start, strengths
    if is_concrete(rows, settings) and platforms.current(*jax.tree.leaves(rows)).name == "cpu":
        rows = Rows(*(_on_host(array, dtype) for array in rows))
        with np.errstate(all="ignore"):
            return _fit_each_strength(plan, intercept, rows, *fetched(settings))
    rows = Rows(*(None if array is None else rounded(array, dtype) for array in rows))
    return _compiled_fit(plan, intercept, rows, *settings)


def _on_host(array: Numbers, dtype: np.dtype) -> Numbers:
    if sparse.is_sparse(array):
        array = sparse.to_scipy(array)
        return sparse.with_entries(array, array.data.astype(dtype, copy=False))
    return jax.tree.map(lambda array: np.asarray(array, dtype), array)


def _fit_each_strength(
    plan: FitPlan, intercept: bool, rows: Rows, prior: Prior, start: Numbers, strengths: Numbers
) -> tuple[Fit, Array | None]:
    xp = namespace(rows)
    model = plan.model
    design = design_of(rows.X, rows.weights, intercept, model.width)
    if xp is np and prior.has_corners:
        design = design.by_columns()
    prior = jax.tree.map(lambda part: xp.tile(part, model.outputs), prior)
    problem = ProductProblem(model, design, rows._replace(X=None), prior)
    first = prior.mean
    if start is not None:
        first = design.theta(start.T.ravel(), -1)

    if strengths is None:
        return _fit_from(plan, problem, first)[1]

    def at_strength(last: Numbers, strength: Numbers) -> tuple[Numbers, tuple[Fit, Array | None]]:
        point, found = _fit_from(plan, problem._replace(prior=prior.stronger(strength)), last)
        return xp.where(found[0].status == Status.OK.value, point, first), found

    return scan(at_strength, first, strengths)[1]


_compiled_fit = jit(_fit_each_strength, static_argnums=(0, 1))


def _fit_from(
    plan: FitPlan, problem: ProductProblem, start: Numbers
) -> tuple[Numbers, tuple[Fit, Array | None]]:
    """The best point from one start, with its fit and path in terms of θ."""
    xp = namespace(problem)
    if xp is np:
        solve = _optimum
    else:
        solve = _differentiable_optimum
    found, path = solve(plan, problem, start)
    point = found.theta

    def shown(point: Numbers) -> Numbers:
        return problem.model.shaped(problem.design.theta(point))

    fit = found._replace(theta=shown(point), separating=shown(found.separating))
    fit = fit._replace(aliased=problem.model.shaped(found.aliased))
    if path is not None:
        path = scan(lambda _, point: (None, shown(point)), None, path)[1]
    if not plan.curvature:
        fit = fit._replace(cost=None)
    return point, (fit, path)


def _optimum(plan: FitPlan, problem: ProductProblem, start: Numbers) -> tuple[Fit, Array | None]:
    """The fit, with the flat point for θ."""
    xp = namespace(problem)
    corners = problem.prior.corners()
    fault = fetched(
        _input_status(
            problem.model, problem.targets, problem.design.squares.sum(), problem.prior.precision[0]
        )
    )
    start = xp.where(fault == Status.OK.value, corners.clip(start), np.nan)
    path = None
    if plan.record_path:
        path = xp.tile(start, (plan.max_steps + 1, 1))
    tolerance = plan.tolerance or float(np.finfo(start.dtype).eps)
    found = fetched(descend(problem, start, plan.max_steps, tolerance, path)._replace(memory=None))

    point = corners.clip(found.point)  # A step that ends on a bound may pass it by a rounding.
    converged = found.status == Status.OK.value
    undetermined, verdict = _undetermined(problem, point, converged)
    status = xp.where(converged, verdict, found.status)
    status = xp.where(fault == Status.OK.value, status, fault)
    failed = (fault != Status.OK.value) | (status == Status.NON_FINITE.value)
    point = xp.where(failed, np.nan, point)
    return Fit(point, status, found.steps, found.cost, undetermined, found.direction), found.path


@jit
def _input_status(model: Model, targets: Rows, squares: Array, precision: Array) -> Array:
    """The status of the input. NaN in X has reached the sum of its `squares`."""
    _, y, weights, offset = targets
    total = squares + jnp.sum(0 * y + weights)
    if offset is not None:
        total += jnp.sum(0 * offset)
    faulty = ((weights < 0) | ((weights > 0) & ~model.valid(y))).any()
    return first_status(
        (~jnp.isfinite(total), Status.NON_FINITE),
        (faulty | ~(weights > 0).any() | jnp.isnan(precision), Status.INVALID_INPUT),
    )


def _undetermined(problem: ProductProblem, point: Numbers, converged: Numbers) -> tuple[Numbers, Numbers]:
    """Which coefficients could move with no rise in the objective, and the status that follows.

    A random vector is multiplied by the Hessian, and the product is solved for. What does not come back lies
    where the Hessian is singular, or not positive. A convex cost needs that only where no penalty bears.
    """
    xp = namespace(problem)
    corners = problem.prior.corners()
    face = ~corners.holds(point)
    if problem.model.convex:
        face &= (problem.prior.precision == 0) & (corners.l1 == 0)

    def probe() -> tuple[Numbers, Numbers]:
        at = problem.derivatives(point)
        quadratic = problem.quadratic(at, true=not problem.model.convex)
        units = xp.sqrt(quadratic.weights)
        noise = np.random.default_rng(0).standard_normal(len(point)).astype(point.dtype)
        vector = xp.where(face, units * noise, 0)
        slope = xp.where(face, quadratic.times(vector), 0)
        eps = float(np.finfo(point.dtype).eps)
        back = conjugate_gradients(quadratic, slope, face, eps**1.6 * quadratic.size(slope)).step
        lost = abs(vector + back) > eps ** (1 / 3) * units
        status = xp.where(at.concave, np.int32(Status.INDEFINITE), np.int32(Status.RANK_DEFICIENT))
        return lost & ~at.concave, xp.where(lost.any(), status, np.int32(Status.OK))

    sound = xp.zeros_like(face), np.int32(Status.OK)
    return when(converged & xp.any(face & ~problem.intercepts()), probe, sound, "probe")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable_optimum(plan: FitPlan, problem: ProductProblem, start: Array) -> tuple[Fit, Array | None]:
    return _optimum(plan, problem, start)


@_differentiable_optimum.defjvp
def _optimum_jvp(plan: FitPlan, primals: tuple, tangents: tuple) -> tuple[PyTree, PyTree]:
    """H dφ = −∂g/∂data · d data, as in `optimum`, but solved by conjugate gradients."""
    if plan.record_path:
        raise NotImplementedError("only the optimum has derivatives, and its path has none; drop record_path")
    outputs = _differentiable_optimum(plan, *primals)
    fit = outputs[0]
    point = fit.theta
    problem = primals[0]
    problem_change = tangents[0]  # The optimum does not move with the start.
    fixed_problem, fixed_point = jax.lax.stop_gradient((problem, point))
    free = ~fixed_problem.prior.corners().holds(fixed_point)
    quadratic = fixed_problem.quadratic(fixed_problem.derivatives(fixed_point))

    def of_rows(function: OfRow, point: Array, problem: ProductProblem) -> Array:
        each = shielded(
            problem.model.loss, problem.margins(point), problem.targets.y, problem.targets.weights
        )
        return weigh(function, *each)

    def gradient(point: Array, problem: ProductProblem) -> Array:
        corners = problem.prior.corners()
        pull = problem.pull(point) + corners.l1 * jnp.sign(point - corners.mean)
        return jnp.where(
            free, problem.design.transposed(of_rows(problem.model.error, point, problem)) + pull, 0
        )

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(lambda point: gradient(point, problem), (point,), (jnp.where(free, vector, 0),))[1]

    def solve(times: Linear, vector: Array) -> Array:
        vector = jnp.where(free, vector, 0)
        goal = jnp.finfo(vector.dtype).eps ** 1.6 * quadratic.size(vector)
        found = conjugate_gradients(quadratic._replace(times=times), -vector, free, goal)
        return jnp.where(found.finished, found.step, jnp.nan)

    # A coefficient that is held at a corner of the prior moves with that corner.
    corner = jax.jvp(lambda prior: prior.corners().corner(point), (problem.prior,), (problem_change.prior,))[
        1
    ]
    held = jnp.where(free, 0, corner)
    push = jax.jvp(gradient, (point, problem), (held, problem_change))[1]
    change = held - jax.lax.custom_linear_solve(hessian_times, push, solve, symmetric=True)
    change *= jnp.where(is_usable(fit.status), 1, plan.no_minimum)
    losses = jax.jvp(
        functools.partial(of_rows, problem.model.loss), (point, problem), (change, problem_change)
    )[1]

    zeros = jax.tree.map(lambda leaf: jax.custom_derivatives.zero_from_primal(leaf), outputs)
    return outputs, (zeros[0]._replace(theta=change, cost=losses.sum()), None)
