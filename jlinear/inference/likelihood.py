"""Maximum likelihood, with the standard errors, tests and intervals of R's `lm` and `glm`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows
from .._core.checks import as_array, check_choice, check_finite, each_row
from .._core.compiled import jit
from .._core.labels import check_indexes
from .._core.precision import matmul, namespace, narrow
from .._core.pure import pure
from .._core.status import is_usable
from ..models import chain_rule
from ..models.chain_rule import with_intercept
from ..models.model import Model
from ..solvers.fit import fit
from ..solvers.inputs import check_model, read_model, read_rows, to_device
from ..solvers.optimum import Fit
from .baseline import Baseline, baseline
from .delta import Estimate, JointTest, check_function, estimate, joint_test, propagate
from .sandwich import Errors, leverages, read_errors, sandwich
from .student import check_level, critical_value, two_sided_tail


class Inference(NamedTuple):
    """The result of `infer`. A quantity that is undefined is NaN.

    Attributes:
        theta, status, steps, aliased: As from `fit`.
        root: The covariance of θ is root @ root.T, with zeros for an aliased column. If θ has
            columns, they lie end to end.
        stderr, statistic, p_value: For each coefficient: its standard error, its t or z, and the test of 0.
        sigma: The SD of the noise at unit weight. It is 1 if not linear.
        df: The degrees of freedom of t: rows less coefficients, or clusters less 1. It is infinite unless
            the fit is linear.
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
            noise = namespace(self).where(self.df < jnp.inf, self.sigma**2, jnp.nan)
            variance += noise / each_row("weights", weights, z, positive=True)
        half = critical_value(level, self.df) * variance**0.5
        return z - half, z + half

    def delta(self, function: Callable[[Array], Any], level: Any = 0.95) -> Estimate:
        """The estimate of any JAX function of θ, with its standard error by the delta method."""
        check_function(function, self.theta.shape)
        return estimate(*propagate(function, self.theta, self.root, self.aliased), self.df, level)

    def joint_test(self, function: Callable[[Array], Any]) -> JointTest:
        """Wald's test that every entry of a JAX function of θ is 0."""
        check_function(function, self.theta.shape)
        return joint_test(*propagate(function, self.theta, self.root, self.aliased), self.df)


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
    groups: Any = None,
    lags: int | None = None,
) -> Inference:
    """Fit by maximum likelihood, and measure the uncertainty. The other arguments are those of `fit`.

    Args:
        errors: "classical"; "HC0" to "HC3", which allow the noise to vary; "cluster", which also allows it
            to be correlated within `groups`; or "HAC", which allows that between rows up to `lags` apart.
        groups: Each row's label.
        lags: By default ⌊4 (rows / 100)^(2/9)⌋.
    """
    check_model(model, "infer")
    rows = read_rows(X, y, weights, offset)
    check_indexes(X=X, y=y, groups=groups)
    kind, groups = read_errors(errors, groups, lags, rows)
    model = read_model(model, [rows], offset)
    result = fit(model, **rows._asdict(), intercept=intercept, firth=firth, start=start, curvature=True)
    return _infer(model, result, to_device(rows, result.theta.dtype, len(rows.X)), intercept, kind, groups)


@jit(static_argnums=(3, 4))
def _infer(
    model: Model, result: Fit, rows: Rows, intercept: bool, errors: Errors, groups: Array | None
) -> Inference:
    first = rows.X[0 if rows.weights is None else jnp.argmax(rows.weights)]
    same = first[None] == rows.X
    same = same if rows.weights is None else same | (rows.weights == 0)[:, None]
    constant = intercept | jnp.any(same.all(axis=0) & (first != 0))
    robust = (None, None) if errors.kind == "classical" else sandwich(model, result, rows, errors, groups)
    inference = conclude(model, result, baseline(model, rows, constant), constant, *robust)
    if model.width is not None:
        return inference
    X, w = (
        with_intercept(rows.X, len(result.theta)),
        jnp.ones_like(rows.y) if rows.weights is None else rows.weights,
    )
    z = chain_rule.margins(X, result.theta, rows.offset)
    return inference._replace(leverage=leverages(model, X, z, rows.y, w, result.factor))


def project(theta: Any, root: Any, X: Any) -> tuple[Array, Array]:
    """θᵀx and its variance for new rows. If X has one column less than θ, the intercept is added."""
    X, xp = as_array("X", X, (2,)), namespace(theta, root)
    if root.ndim == 2 and X.shape[1] not in (len(theta), len(theta) - 1):
        raise ValueError(f"X has {X.shape[1]} columns, but theta has {len(theta)} entries")
    check_finite(X=X)
    z, variance = _project(theta, root, narrow("X", X, theta.dtype))
    return xp.asarray(z), xp.asarray(variance)


@jit
def _project(theta: Array, root: Array, X: Array) -> tuple[Array, Array]:
    z, root = propagate(lambda theta: matmul(with_intercept(X, len(theta)), theta), theta, root)
    return z, jnp.sum(root**2, axis=-1)


@jit
def conclude(
    model: Model, result: Fit, base: Baseline, intercept: Any, root: Array | None, clusters: Array | None
) -> Inference:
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
        df = df if clusters is None else jnp.asarray(clusters - 1, df.dtype)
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
