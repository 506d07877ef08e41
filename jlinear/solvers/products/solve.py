"""A whole fit by products: its input, its status, and its derivatives by the implicit function theorem."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core import platforms, sparse
from ..._core.blocks import Rows
from ..._core.checks import is_concrete
from ..._core.compiled import jit
from ..._core.flow import fetched, scan, when
from ..._core.precision import Numbers, check_digits, namespace, rounded
from ..._core.status import Status, first_status, is_usable
from ...models.chain_rule import shielded, weigh
from ...models.model import Model
from ...models.priors import Prior
from ..optimum import Fit, Plan
from ..quadratic import Linear, conjugate_gradients
from .design import design_of
from .steps import descend
from .task import Task


def fit_by_products(
    plan: Plan, rows: Rows, prior: Prior, start: Any, intercept: bool, strengths: Any = None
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
            return _fit(plan, intercept, rows, *fetched(settings))
    rows = Rows(*(None if array is None else rounded(array, dtype) for array in rows))
    return _compiled_fit(plan, intercept, rows, *settings)


def _on_host(array: Any, dtype: np.dtype) -> Any:
    if sparse.is_sparse(array):
        array = sparse.to_scipy(array)
        return sparse.with_entries(array, array.data.astype(dtype, copy=False))
    return jax.tree.map(lambda array: np.asarray(array, dtype), array)


def _fit(
    plan: Plan, intercept: bool, rows: Rows, prior: Prior, start: Numbers, strengths: Numbers
) -> tuple[Fit, Array | None]:
    xp = namespace(rows)
    model = plan.model
    design = design_of(rows.X, rows.weights, intercept, model.width)
    if xp is np and prior.has_corners:
        design = design.by_columns()
    prior = jax.tree.map(lambda part: xp.tile(part, model.outputs), prior)
    task = Task(model, design, rows._replace(X=None), prior)
    first = prior.mean
    if start is not None:
        first = design.theta(start.T.ravel(), -1)

    if strengths is None:
        return _from(plan, task, first)[1]

    def at_strength(last: Numbers, strength: Numbers) -> tuple[Numbers, tuple[Fit, Array | None]]:
        point, found = _from(plan, task._replace(prior=prior.stronger(strength)), last)
        return xp.where(found[0].status == Status.OK.value, point, first), found

    return scan(at_strength, first, strengths)[1]


_compiled_fit = jit(_fit, static_argnums=(0, 1))


def _from(plan: Plan, task: Task, start: Numbers) -> tuple[Numbers, tuple[Fit, Array | None]]:
    """The best point from one start, with its fit and path in terms of θ."""
    xp = namespace(task)
    if xp is np:
        solve = _optimum
    else:
        solve = _implicit
    found, path = solve(plan, task, start)
    point = found.theta

    def shown(point: Numbers) -> Numbers:
        return task.model.shaped(task.design.theta(point))

    fit = found._replace(theta=shown(point), separating=shown(found.separating))
    fit = fit._replace(aliased=task.model.shaped(found.aliased))
    if path is not None:
        path = scan(lambda _, point: (None, shown(point)), None, path)[1]
    if not plan.curvature:
        fit = fit._replace(cost=None)
    return point, (fit, path)


def _optimum(plan: Plan, task: Task, start: Numbers) -> tuple[Fit, Array | None]:
    """The fit, with the flat point for θ."""
    xp = namespace(task)
    corners = task.prior.corners()
    fault = fetched(_fault(task.model, task.targets, task.design.squares.sum(), task.prior.precision[0]))
    start = xp.where(fault == Status.OK.value, corners.clip(start), np.nan)
    path = None
    if plan.record_path:
        path = xp.tile(start, (plan.max_steps + 1, 1))
    tolerance = plan.tolerance or float(np.finfo(start.dtype).eps)
    found = fetched(descend(task, start, plan.max_steps, tolerance, path)._replace(memory=None))

    point = corners.clip(found.point)  # A step that ends on a bound may pass it by a rounding.
    settled = found.status == Status.OK.value
    undetermined, verdict = _undetermined(task, point, settled)
    status = xp.where(settled, verdict, found.status)
    status = xp.where(fault == Status.OK.value, status, fault)
    failed = (fault != Status.OK.value) | (status == Status.NON_FINITE.value)
    point = xp.where(failed, np.nan, point)
    return Fit(point, status, found.steps, found.cost, undetermined, found.direction), found.path


@jit
def _fault(model: Model, targets: Rows, squares: Array, precision: Array) -> Array:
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


def _undetermined(task: Task, point: Numbers, settled: Numbers) -> tuple[Numbers, Numbers]:
    """Which coefficients could move with no rise in the objective, and the status that follows.

    A random vector is multiplied by the Hessian, and the product is solved for. What does not come back lies
    where the Hessian is singular, or not positive. A convex cost needs that only where no penalty bears.
    """
    xp = namespace(task)
    corners = task.prior.corners()
    face = ~corners.holds(point)
    if task.model.convex:
        face &= (task.prior.precision == 0) & (corners.l1 == 0)

    def probe() -> tuple[Numbers, Numbers]:
        at = task.derivatives(point)
        quadratic = task.quadratic(at, true=not task.model.convex)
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
    return when(settled & xp.any(face & ~task.intercepts()), probe, sound, "probe")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _implicit(plan: Plan, task: Task, start: Array) -> tuple[Fit, Array | None]:
    return _optimum(plan, task, start)


@_implicit.defjvp
def _implicit_jvp(plan: Plan, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """H dφ = −∂g/∂data · d data, as in `optimum`, but solved by conjugate gradients."""
    if plan.record_path:
        raise NotImplementedError("only the optimum has derivatives, and its path has none; drop record_path")
    outputs = _implicit(plan, *primals)
    fit = outputs[0]
    point = fit.theta
    task = primals[0]
    task_change = tangents[0]  # The optimum does not move with the start.
    fixed_task, fixed_point = jax.lax.stop_gradient((task, point))
    free = ~fixed_task.prior.corners().holds(fixed_point)
    quadratic = fixed_task.quadratic(fixed_task.derivatives(fixed_point))

    def of_rows(function: Any, point: Array, task: Task) -> Array:
        each = shielded(task.model.loss, task.margins(point), task.targets.y, task.targets.weights)
        return weigh(function, *each)

    def gradient(point: Array, task: Task) -> Array:
        corners = task.prior.corners()
        pull = task.pull(point) + corners.l1 * jnp.sign(point - corners.mean)
        return jnp.where(free, task.design.transposed(of_rows(task.model.error, point, task)) + pull, 0)

    def hessian_times(vector: Array) -> Array:
        return jax.jvp(lambda point: gradient(point, task), (point,), (jnp.where(free, vector, 0),))[1]

    def solve(times: Linear, vector: Array) -> Array:
        vector = jnp.where(free, vector, 0)
        goal = jnp.finfo(vector.dtype).eps ** 1.6 * quadratic.size(vector)
        found = conjugate_gradients(quadratic._replace(times=times), -vector, free, goal)
        return jnp.where(found.finished, found.step, jnp.nan)

    # A coefficient that is held at a corner of the prior moves with that corner.
    corner = jax.jvp(lambda prior: prior.corners().corner(point), (task.prior,), (task_change.prior,))[1]
    held = jnp.where(free, 0, corner)
    push = jax.jvp(gradient, (point, task), (held, task_change))[1]
    change = held - jax.lax.custom_linear_solve(hessian_times, push, solve, symmetric=True)
    change *= jnp.where(is_usable(fit.status), 1, plan.no_minimum)
    losses = jax.jvp(functools.partial(of_rows, task.model.loss), (point, task), (change, task_change))[1]

    zeros = jax.tree.map(lambda leaf: jax.custom_derivatives.zero_from_primal(leaf), outputs)
    return outputs, (zeros[0]._replace(theta=change, cost=losses.sum()), None)
