"""`fit`: check the input, choose the solver by the shape of the model's loss, and report."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import blocks
from .._core.blocks import Rows, Source, Table
from .._core.checks import (
    as_array,
    check_choice,
    check_count,
    check_finite,
    check_rows,
    check_weights,
    is_concrete,
)
from .._core.precision import matmul, working_dtype
from .._core.sharding import AnyMesh, find_mesh, shard
from .._core.status import Status, first_status
from .._core.streams import Stream, is_stream
from .._core.twofold import Twofold
from ..models.model import Model
from ..models.priors import Prior
from .factor import kept
from .firth import firth as firth_solver
from .frame import Frame, survey
from .lasso import lasso
from .least_squares import least_squares
from .online import RULES, online
from .problem import Problem, Solution
from .smooth import smooth

MAX_COLUMNS = 8192


class Fit(NamedTuple):
    theta: Array
    status: Array
    steps: Array
    cost: Array | None = None
    aliased: Array | None = None
    separating: Array | None = None
    factor: Array | None = None
    updates: Array | None = None


class Plan(NamedTuple):
    model: Model
    firth: bool
    max_steps: int
    curvature: bool
    mesh: AnyMesh | None


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    prior: Prior | None = None,
    mesh: Any = None,
    intercept: bool = False,
    firth: bool = False,
    curvature: bool = False,
    max_steps: int | None = None,
    rule: str = "last",
    start: Any = None,
    key: Array | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a model with the best solver for it."""
    rows = Rows(X, y, weights, offset)
    mesh = find_mesh(mesh, X)
    max_steps = (1000 if model.shape == "kinked" else 100) if max_steps is None else max_steps
    check_count("max_steps", max_steps)
    check_choice("rule", rule, RULES)
    plan = Plan(model, firth, max_steps, curvature, mesh)
    prior = Prior() if prior is None else prior
    if is_stream(X, y):
        stream = Stream(rows, model.check_targets, progress, mesh)
        return _solve(plan, stream, prior.expand(stream.first.X.size + intercept, stream.dtype))
    axes = (2,), (1, 2), (1,), (1,)
    rows = given = Rows(
        *(None if a is None else as_array(n, a, k) for n, a, k in zip(Rows._fields, rows, axes, strict=True))
    )
    check_rows(**rows._asdict())
    dtype, (m, n) = working_dtype(*rows), rows.X.shape
    n += intercept
    if n > MAX_COLUMNS:
        raise ValueError(f"X has {n} columns, and the limit is {MAX_COLUMNS}")
    if model.shape == "kinked" or mesh is not None or isinstance(X, jax.core.Tracer):
        count = m
    else:
        count = blocks.padded_count(m, n) if all(a is None or isinstance(a, np.ndarray) for a in rows) else m
    if rows.weights is None and (count > m or mesh is not None):
        rows = rows._replace(weights=np.ones(m, dtype))
    rows = Rows(
        *(None if a is None else blocks.to_device(k, a, dtype, count) for k, a in rows._asdict().items())
    )
    if model.shape == "kinked":
        _explain(model, given)
        run = online(
            model,
            rows,
            jnp.zeros(n, dtype) if start is None else jnp.asarray(start, dtype),
            rule,
            max_steps,
            key,
        )
        return Fit(run.theta, first_status((~run.clean, Status.MAX_STEPS)), run.epochs, updates=run.updates)
    rows = rows if mesh is None else shard(rows, mesh)
    prior = prior.expand(n, dtype)
    solve = _solve_rows if is_concrete(rows, prior) and rows.y.ndim == 1 else _compiled
    result = solve(plan, rows, prior)
    if is_concrete(result) and np.isin(result.status, (Status.NON_FINITE, Status.INVALID_INPUT)).any():
        _explain(model, given)
    return result


def _explain(model: Model, rows: Rows) -> None:
    check_finite(X=rows.X, offset=rows.offset)
    check_weights(rows.weights)
    model.check_targets(rows.y)


def _solve_rows(plan: Plan, rows: Rows, prior: Prior) -> Fit:
    if rows.y.ndim == 2:
        return jax.vmap(lambda y: _solve_rows(plan, rows._replace(y=y), prior), 1)(rows.y)
    return _solve(plan, Table(rows, len(rows.X), plan.mesh), prior)


_compiled = jax.jit(_solve_rows, static_argnums=0)


def _solve(plan: Plan, source: Source, prior: Prior) -> Fit:
    frame, scaled, status = survey(source, plan.model, prior)
    if plan.firth:
        solver = firth_solver
    elif prior.l1 is not None:
        solver = lasso
    else:
        solver = least_squares if plan.model.shape == "quadratic" else smooth
    result = _report(
        solver(Problem(source, plan.model, frame, scaled), plan.max_steps), frame, scaled, status
    )
    return result if plan.curvature else result._replace(factor=None, cost=None)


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
    return Fit(
        theta,
        status,
        solution.steps,
        solution.cost,
        aliased,
        matmul(T, solution.direction),
        matmul(T, solution.basis),
    )
