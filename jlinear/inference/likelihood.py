"""Maximum likelihood, with the standard errors, tests and intervals of R's `lm` and `glm`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Table, Totals
from .._core.checks import as_array, check_choice, check_finite, each_row
from .._core.compiled import jit, pure
from .._core.labels import check_indexes
from .._core.precision import matmul, namespace, narrow
from .._core.status import is_usable
from ..models import chain_rule
from ..models.chain_rule import weigh, with_intercept
from ..models.model import Model
from ..solvers.fit import fit
from ..solvers.inputs import check_model, read_model, read_rows, to_device
from ..solvers.optimum import Fit
from .baseline import Baseline, baseline
from .student import check_level, critical_value, two_sided_tail

ERRORS = ("classical", "HC0", "HC1", "HC2", "HC3")


class Inference(NamedTuple):
    """The result of `infer`. A quantity that is undefined is NaN.

    Attributes:
        theta, status, steps, aliased: As from `fit`.
        root: The covariance of θ is root @ root.T, with zeros for an aliased column. If θ has
            columns, they lie end to end.
        stderr, statistic, p_value: For each coefficient: its standard error, its t or z, and the test of 0.
        sigma: The SD of the noise at unit weight, on `df` degrees of freedom. It is 1 if not linear.
        df: The degrees of freedom of t: rows less coefficients, or infinity unless the fit is linear.
        rows: How many have weight.
        deviance, null_deviance: Of the fit, and with no predictors. For a linear fit, sums of squares.
        r_squared, adjusted_r_squared: 1 − deviance / null deviance, and the same per degree of freedom.
        log_likelihood, aic, bic: At the maximum. A linear fit counts σ as a parameter.
        f_statistic: A linear fit's classical test that no predictor matters.
        leverage: The diagonal of the hat matrix, or None where z is a vector.
    """

    theta: Array
    status: Array
    steps: Array
    aliased: Array
    root: Array
    stderr: Array
    statistic: Array
    p_value: Array
    sigma: Array
    df: Array
    rows: Array
    deviance: Array
    null_deviance: Array
    r_squared: Array
    adjusted_r_squared: Array
    log_likelihood: Array
    aic: Array
    bic: Array
    f_statistic: Array
    leverage: Array | None = None

    @property
    def covariance(self) -> Array:
        """The covariance of θ."""
        return matmul(self.root, self.root.mT)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends of each coefficient's Wald interval."""
        critical = critical_value(level, self.df)
        half = (
            namespace(self).expand_dims(critical, tuple(range(critical.ndim, self.stderr.ndim))) * self.stderr
        )
        return self.theta - half, self.theta + half

    def predict_interval(
        self, X: Any, level: Any = 0.95, kind: str = "confidence", weights: Any = 1.0
    ) -> tuple[Array, Array]:
        """The ends of an interval for θᵀx, or with "prediction" for a linear model's new y of this weight.

        They are on the scale of z, with no offset. The model's `h` turns log-odds into probabilities.
        """
        check_level(level)
        check_choice("kind", kind, ("confidence", "prediction"))
        z, variance = project(self.theta, self.root, X)
        if kind == "prediction":
            check_indexes(X=X, weights=weights)
            noise = jnp.where(self.df < jnp.inf, self.sigma**2, jnp.nan)
            variance += noise / each_row("weights", weights, z, positive=True)
        half = critical_value(level, self.df) * jnp.sqrt(variance)
        return z - half, z + half


@pure
def infer(
    model: Model,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = False,
    firth: bool = False,
    errors: str = "classical",
    start: Any = None,
) -> Inference:
    """Fit by maximum likelihood, and measure the uncertainty. The other arguments are those of `fit`.

    Args:
        errors: "classical", or "HC0" to "HC3" for standard errors that allow the noise to vary.
    """
    check_model(model, "infer")
    check_choice("errors", errors, ERRORS)
    rows = read_rows(X, y, weights, offset)
    model = read_model(model, [rows], offset)
    result = fit(model, **rows._asdict(), intercept=intercept, firth=firth, start=start, curvature=True)
    return _infer(model, result, to_device(rows, result.theta.dtype, len(rows.X)), intercept, errors)


@jit(static_argnums=(3, 4))
def _infer(model: Model, result: Fit, rows: Rows, intercept: bool, errors: str) -> Inference:
    first = rows.X[0 if rows.weights is None else jnp.argmax(rows.weights)]
    same = first[None] == rows.X
    same = same if rows.weights is None else same | (rows.weights == 0)[:, None]
    constant = intercept | jnp.any(same.all(axis=0) & (first != 0))
    root = None if errors == "classical" else sandwich(model, result, rows, errors)
    inference = conclude(model, result, baseline(model, rows, constant), constant, root)
    if model.width is not None:
        return inference
    X, w = (
        with_intercept(rows.X, len(result.theta)),
        jnp.ones_like(rows.y) if rows.weights is None else rows.weights,
    )
    z = chain_rule.margins(X, result.theta, rows.offset)
    return inference._replace(leverage=_leverages(model, X, z, rows.y, w, result.factor))


def project(theta: Any, root: Any, X: Any) -> tuple[Array, Array]:
    """θᵀx and its variance for new rows. If X has one column less than θ, the intercept is added."""
    X = as_array("X", X, (2,))
    if root.ndim != 2:
        raise ValueError("this result holds many fits; call its method under vmap")
    if X.shape[1] not in (len(theta), len(theta) - 1):
        raise ValueError(f"X has {X.shape[1]} columns, but theta has {len(theta)} entries")
    check_finite(X=X)
    X = with_intercept(narrow("X", X, theta.dtype), len(theta))
    variance = jax.vmap(lambda root: jnp.sum(matmul(X, root) ** 2, axis=1))(
        root.reshape(-1, len(theta), root.shape[1])
    )
    return matmul(X, theta), variance.T.reshape(len(X), *theta.shape[1:])


@jit(static_argnums=3)
def sandwich(model: Model, result: Fit, rows: Rows, errors: str) -> Array:
    """A root of H⁻¹ (Σ score scoreᵀ) H⁻¹, with each score inflated as the kind of errors asks."""
    if model.width is not None and errors in ("HC2", "HC3"):
        raise ValueError(f"{model!r} has several z for each row, so a row has no one leverage; use HC1")
    # A count repeats its row. A precision, or a group's size, makes one row weigh more.
    repeats = jnp.all(model.repeats(rows.y)) if model.repeats else jnp.array(not model.dispersed)
    table = Table(rows, len(rows.X))
    meat, count = table.total(_SCORES[errors], model, result.theta, result.factor, repeats).sums
    if errors == "HC1":
        meat *= count / (count - jnp.sum(~result.aliased, dtype=count.dtype))
    # The meat is near a multiple of I in this basis. A trace of I lets a singular one be factored.
    info = jnp.finfo(meat.dtype)
    trace = info.eps * jnp.trace(meat) + info.tiny**0.5
    return matmul(result.factor, jnp.linalg.cholesky(meat + trace * jnp.eye(len(meat), dtype=meat.dtype)))


def _leverages(model: Model, X: Array, z: Array, y: Array, w: Array, factor: Array) -> Array:
    return weigh(model.curvature, z, y, w) * jnp.sum(matmul(X, factor) ** 2, axis=1)


def _scores(power: int, rows: Rows, model: Model, theta: Array, factor: Array, repeats: Array) -> Totals:
    X = with_intercept(rows.X, len(theta))
    z = chain_rule.margins(X, theta, rows.offset)
    copies, w = jnp.where(repeats, rows.weights, jnp.sign(rows.weights)), jnp.where(repeats, 1, rows.weights)
    inflation = copies * w**2
    if power:  # A row that fits itself has no residual to inflate.
        left = 1 - _leverages(model, X, z, rows.y, jnp.where(copies > 0, w, 0), factor)
        inflation /= jnp.where(left > jnp.finfo(z.dtype).eps ** 0.6, left, jnp.nan) ** power
    squares = weigh(
        lambda *row: jnp.multiply.outer(model.error(*row), model.error(*row)), z, rows.y, inflation
    )
    return Totals((chain_rule.hessian(X, squares, factor), copies.sum()))


_SCORES = {kind: functools.partial(_scores, max(0, k - 1)) for k, kind in enumerate(ERRORS[1:])}


@jit
def conclude(model: Model, result: Fit, base: Baseline, intercept: Any, root: Array | None) -> Inference:
    """The statistics of a fit that has its curvature. Without a `root`, the errors are classical."""
    rank = jnp.sum(~result.aliased, dtype=result.cost.dtype)
    df = base.rows - rank
    spare = jnp.where(df > 0, df, jnp.nan)
    deviance, null = (2 * jnp.maximum(cost - base.least_cost, 0) for cost in (result.cost, base.null_cost))
    # Where the cost is huge beside its least, as with large counts in float32, the difference is rounding.
    blurred = jnp.finfo(rank.dtype).eps * jnp.abs(base.least_cost) > 1e-3 * jnp.maximum(deviance, 1)
    deviance, null, cost = (jnp.where(blurred, jnp.nan, part) for part in (deviance, null, result.cost))
    if model.dispersed:
        sigma, parameters = jnp.sqrt(deviance / spare), rank + 1
        log_likelihood = base.constant - base.rows * (jnp.log(deviance / base.rows) + 1) / 2 + 0 * spare
    else:
        sigma, parameters, df = jnp.ones_like(df), rank, jnp.full_like(df, jnp.inf)
        log_likelihood = base.constant - cost
    root = sigma * result.factor if root is None else root + 0 * sigma
    root = jnp.where(is_usable(result.status), root, jnp.nan)
    stderr = jnp.where(result.aliased, jnp.nan, model.shaped(jnp.linalg.norm(root, axis=1)))
    statistic = result.theta / stderr
    unexplained = deviance / jnp.where(null > 0, null, jnp.nan)
    slopes = rank - model.outputs * jnp.asarray(intercept, rank.dtype)
    return Inference(
        result.theta,
        result.status,
        result.steps,
        result.aliased,
        root,
        stderr,
        statistic,
        two_sided_tail(statistic, df),
        sigma,
        df,
        base.rows,
        deviance,
        null,
        1 - unexplained,
        1 - unexplained * (spare + slopes) / spare,
        log_likelihood,
        2 * parameters - 2 * log_likelihood,
        jnp.log(base.rows) * parameters - 2 * log_likelihood,
        (null - deviance) / jnp.where((slopes > 0) & (df < jnp.inf), slopes, jnp.nan) / sigma**2,
    )
