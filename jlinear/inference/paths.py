"""A prior at many strengths: the path of MAP fits, and the strength that the evidence favours."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows
from .._core.checks import as_array, check_finite, is_concrete
from .._core.compiled import jit
from .._core.flow import no_derivatives
from .._core.precision import matmul, working_dtype
from .._core.pure import pure
from .._core.status import Status
from ..models.chain_rule import with_intercept
from ..models.model import Model
from ..models.priors import Prior
from ..solvers.compress import compress
from ..solvers.inputs import check_model, explain, read_model, read_prior, read_rows, read_start, to_device
from ..solvers.optimum import Fit, Plan, optimise_traced
from .baseline import baseline
from .bayes import check_noise, from_fit, penalty

# The evidence is searched over this many powers of ten on either side of the data's own curvature.
_DECADES = 10


class Path(NamedTuple):
    """The result of `path`, with a leading axis for the strength.

    Attributes:
        theta, status, steps, cost: As from `fit`.
        loo: For ridge regression, the exact leave-one-out mean squared error. Otherwise None.
    """

    theta: Array
    status: Array
    steps: Array
    cost: Array
    loo: Array | None


class Strength(NamedTuple):
    """The result of `best_strength`. `at_end` is −1 or 1 if the best lies at an end of the range."""

    strength: Array
    status: Array
    log_evidence: Array
    at_end: Array


@pure
def path(
    model: Model,
    X: Any,
    y: Any,
    strengths: Any,
    *,
    prior: Prior | None = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = False,
    start: Any = None,
) -> Path:
    """The MAP fit with the prior's penalty multiplied by each strength. The default prior is ridge.

    `jl.Prior(l1=1.0)` gives the lasso's path. The other arguments are those of `fit`.
    """
    check_model(model, "path")
    strengths = as_array("strengths", strengths, (1,))
    check_finite(strengths=strengths)
    if not len(strengths) or (is_concrete(strengths) and (strengths < 0).any()):
        raise ValueError("strengths must be one or more numbers, and none may be negative")
    given = read_rows(X, y, weights, offset)
    model = read_model(model, [given], offset)
    rows, prior = _prepare(model, given, prior, intercept)
    start = read_start(model, start, len(prior.mean) // model.outputs, rows.X.dtype)
    result = _path(model, rows, prior, jnp.asarray(strengths, rows.X.dtype), start)
    explain(result.status, model, given)
    return result


@pure
def best_strength(
    model: Model,
    X: Any,
    y: Any,
    *,
    prior: Prior | None = None,
    noise_variance: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = False,
) -> Strength:
    """The multiple of a Gaussian prior's precision at which `posterior` has the most evidence."""
    check_model(model, "best_strength")
    noise, given = check_noise(model, prior, noise_variance), read_rows(X, y, weights, offset)
    model = read_model(model, [given], offset)
    inputs = *_prepare(model, given, penalty(Prior(1.0) if prior is None else prior, noise), intercept), noise
    reason = "best_strength has no derivatives; differentiate the log_evidence of jl.posterior instead"
    result = _best_strength(model, *no_derivatives(reason, inputs))
    explain(result.status, model, given)
    return result


def _prepare(model: Model, given: Rows, prior: Prior | None, intercept: bool) -> tuple[Rows, Prior]:
    dtype = working_dtype(*given)
    rows = to_device(given, dtype, len(given.X))
    return rows, read_prior(model, Prior(1.0) if prior is None else prior, rows.X.shape[1], intercept, dtype)


def _centred(rows: Rows, n: int) -> tuple[Rows, Array]:
    """The rows with their intercept column if θ has one, which then absorbs the centre that is returned."""
    mean = jnp.average(rows.X, 0, rows.weights)
    centre = jax.lax.stop_gradient(mean if n > len(mean) else 0 * mean)
    return rows._replace(X=with_intercept(rows.X - centre[None], n)), jnp.pad(centre, (n - len(mean), 0))


def _fitter(model: Model, rows: Rows, prior: Prior, start: Array | None = None) -> Any:
    """A function from a strength to its prior and its fit. Tall least squares reads the rows only once."""
    if model.dispersed and len(rows.X) > 8 * rows.X.shape[1]:
        negative = False if rows.weights is None else (rows.weights < 0).any()
        rows = compress(rows)
        rows = rows._replace(weights=jnp.where(negative, -1, jnp.ones_like(rows.y)))

    def fit_at(strength: Array) -> tuple[Prior, Fit]:
        scaled = prior.stronger(strength)
        return scaled, optimise_traced(Plan(model, False, 100, True, None), rows, scaled, start)[0]

    return fit_at


@jit
def _path(model: Model, rows: Rows, prior: Prior, strengths: Array, start: Array | None) -> Path:
    rows, centre = _centred(rows, len(prior.mean) // model.outputs)
    fit_at = _fitter(model, rows, prior, None if start is None else start.at[0].add(matmul(centre, start)))

    def one(strength: Array) -> Path:
        fit, loo = fit_at(strength)[1], None
        if model.dispersed and not prior.has_corners:
            w = jnp.ones_like(rows.y) if rows.weights is None else rows.weights
            errors = rows.y - matmul(rows.X, fit.theta) - (0 if rows.offset is None else rows.offset)
            # Leaving a row out divides its residual by 1 − leverage.
            left = 1 - w * jnp.sum(matmul(rows.X, fit.factor) ** 2, axis=1)
            left = jnp.where(left > jnp.finfo(left.dtype).eps ** 0.6, left, jnp.nan)
            loo = jnp.average((errors / left) ** 2, weights=w)
        return Path(fit.theta.at[0].add(-matmul(centre, fit.theta)), fit.status, fit.steps, fit.cost, loo)

    return jax.lax.map(one, strengths)


@jit
def _best_strength(model: Model, rows: Rows, prior: Prior, noise: Any) -> Strength:
    # The evidence's constant does not move its maximum, and a model may have none.
    base = baseline(model, rows._replace(offset=None), False, deviance=False)
    known, base = base.constant * 0, base._replace(constant=jnp.nan_to_num(base.constant))
    rows, _ = _centred(rows, len(prior.mean) // model.outputs)
    fit_at, diagonal = _fitter(model, rows, prior), jnp.diagonal(prior.precision)
    # At about these strengths the prior weighs as much as a column's data.
    squares = jnp.tile(jnp.average(rows.X**2, 0, rows.weights), model.outputs)
    matched = base.weight * squares / jnp.where(diagonal > 0, diagonal, jnp.nan)
    matched = jnp.log(jnp.where(matched > 0, matched, jnp.nan))
    low = jnp.nan_to_num(jnp.nanmin(matched)) - _DECADES * math.log(10)
    high = jnp.nan_to_num(jnp.nanmax(matched)) + _DECADES * math.log(10)

    def score(log: Array) -> tuple[Array, Array]:
        scaled, fit = fit_at(jnp.exp(log))
        found = from_fit(model, fit, scaled, base, noise)
        return jnp.where(found.status == Status.OK.value, found.log_evidence, -jnp.inf), found.status

    def zoom(bounds: Array, _: None) -> tuple[Array, Any]:
        logs = jnp.linspace(bounds[0], bounds[1], 17, dtype=bounds.dtype)
        scores, statuses = jax.lax.map(score, logs)
        i = jnp.argmax(scores)
        return logs[jnp.clip(i + jnp.array([-1, 1], i.dtype), 0, 16)], (
            logs[i],
            scores[i],
            statuses[i],
            scores,
        )

    logs, scores, statuses, scans = jax.lax.scan(zoom, jnp.array([low, high]), length=6)[1]
    # The evidence levels off for a strong prior, so an end that is as good as the best counts as it.
    level = scans[0] >= scores[-1] - 1e-6 - 64 * jnp.finfo(low.dtype).eps * jnp.abs(scores[-1])
    at_end = jnp.where(level[-1], 1, jnp.where(level[0], -1, 0)).astype(jnp.int32)
    status = statuses[-1]
    return Strength(
        jnp.where(status == Status.OK.value, jnp.exp(logs[-1]), jnp.nan), status, scores[-1] + known, at_end
    )
