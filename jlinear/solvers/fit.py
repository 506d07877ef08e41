"""`fit`: check the input, and choose the solver by the shape of the model's loss."""

from typing import Any

import jax
import numpy as np
from jax import Array

from .._core import blocks
from .._core.blocks import Rows, Table
from .._core.checks import as_array, check_choice, check_count, check_finite, is_concrete
from .._core.flow import no_derivatives
from .._core.precision import working_dtype
from .._core.sharding import AnyMesh, find_mesh, shard
from .._core.streams import Stream, is_stream
from ..models.model import Model
from ..models.priors import Prior
from .inputs import check_columns, check_model, check_options, explain, read_prior, read_rows, to_device
from .online import RULES, online
from .optimum import Fit, Plan, optimise, optimise_traced


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    prior: Prior | None = None,
    mesh: AnyMesh | None = None,
    intercept: bool = False,
    firth: bool = False,
    curvature: bool = False,
    max_steps: int | None = None,
    rule: str = "last",
    start: Any = None,
    key: Array | None = None,
    progress: bool | None = None,
) -> Fit:
    """Minimise a model's cost, plus a prior's penalty, with the best solver for it.

    Linear and logistic fits work under `jit`, `vmap`, `grad` and `jvp`.

    Args:
        model: `jl.linear`, `jl.logistic` or `jl.perceptron`.
        X: The design matrix. It may be memory-mapped, or with `y=None` a re-iterable source of chunks
            `(X, y)`, `(X, y, weights)` or `(X, y, weights, offset)`.
        y: One target for each row. Logistic targets may be proportions.
        weights: Precisions for linear fits, counts for logistic ones, and step sizes for the perceptron.
        offset: Added to each row's θᵀx.
        prior: A `Prior`, for the MAP estimate.
        mesh: Devices over which to split the rows. Rows that arrive split stay so.
        intercept: Add a leading coefficient that no prior bears on, without copying X.
        firth: Apply Firth's correction to a logistic fit, which keeps it finite under separation.
        curvature: Also return `cost` and `factor`. They take no extra pass.
        max_steps: The most steps (100), or the perceptron's most epochs (1,000).
        rule: What the perceptron returns if no pass is clean: its "last" θ, the "averaged" θ over all
            visits, or the "pocket" θ, which had the fewest mistakes at the end of an epoch.
        start: The perceptron's first θ. The default is zero.
        key: Shuffles the perceptron's rows in each epoch.
        progress: Whether a stream shows a bar. By default it does on a terminal.
    """
    check_model(model)
    kinked, mesh = model.shape == "kinked", find_mesh(mesh, X)
    max_steps = (1000 if kinked else 100) if max_steps is None else max_steps
    check_count("max_steps", max_steps)
    check_choice("rule", rule, RULES)
    check_options(model, prior, firth)
    if kinked:
        if mesh is not None or (y is None and is_stream(X, y)):
            raise ValueError(
                "the perceptron's rule takes one row after another, so it needs them on one device; for the "
                "batch rule use jl.train(jl.J_p, ..., mesh=mesh), and for chunks Perceptron.partial_fit"
            )
        if prior is not None or curvature:
            raise ValueError("the perceptron has no prior and no curvature; use jl.logistic")
        return _perceptron(model, read_rows(X, y, weights, offset), intercept, start, rule, max_steps, key)
    if rule != "last" or start is not None or key is not None:
        raise ValueError(f"rule, start and key are for jl.perceptron; {model!r} has one minimum")

    plan = Plan(model, bool(firth), max_steps, bool(curvature), mesh)
    if is_stream(X, y):
        stream = Stream(Rows(X, y, weights, offset), model.check_targets, progress, mesh)
        check_columns(stream.first.X)
        prior = read_prior(prior, stream.first.X.size, intercept, stream.dtype)
        if not is_concrete(prior):
            raise ValueError("a stream is read from Python, so it cannot be fitted under jit, vmap or grad")
        return optimise(plan, stream, prior)

    rows = given = read_rows(X, y, weights, offset)
    dtype, (m, n) = working_dtype(*rows), rows.X.shape
    on_host = mesh is None and all(isinstance(a, np.ndarray) for a in jax.tree.leaves(rows))
    count = blocks.padded_count(m, n) if on_host else m
    if rows.weights is None and (count > m or mesh is not None):
        rows = rows._replace(weights=np.ones(m, dtype))
    rows = to_device(rows, dtype, count)
    rows = rows if mesh is None else shard(rows, mesh)
    prior = read_prior(prior, n, intercept, dtype)
    if is_concrete(rows, prior):
        result = optimise(plan, Table(rows, len(rows.X), mesh), prior)
    else:
        result = optimise_traced(plan, rows, prior)
    explain(result.status, model, given)
    return result


def _perceptron(
    model: Model, given: Rows, intercept: bool, start: Any, rule: str, epochs: int, key: Array | None
) -> Fit:
    dtype, n = working_dtype(*given), given.X.shape[1] + bool(intercept)
    start = np.zeros(n) if start is None else as_array("start", start, (1,))
    if len(start) != n:
        raise ValueError(f"start has {len(start)} entries, but theta has {n}")
    check_finite(start=start)
    rows, start = no_derivatives(
        "the perceptron's solution depends on the order of its mistakes, so it has no derivatives; "
        "use jl.logistic, or differentiate jl.J_p",
        (to_device(given, dtype, len(given.X)), start.astype(dtype)),
    )
    theta, status, steps, updates = online(model, rows, start, rule, epochs, key)
    explain(status, model, given)
    return Fit(theta, status, steps, updates=updates)
