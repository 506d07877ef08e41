"""Bayesian estimation: the conjugate posterior for linear regression, and Laplace's for the others."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, ndtr

from .._core.checks import as_array, check_count, each_row, is_concrete
from .._core.compiled import jit
from .._core.labels import check_indexes
from .._core.limits import check_memory
from .._core.precision import matmul
from .._core.pure import pure
from .._core.results import explanation, names_status
from .._core.status import Status, first_status
from ..models.linear import linear
from ..models.logistic import logistic
from ..models.model import Model
from ..models.priors import Prior
from ..solvers.factor import kept, orthonormalise
from ..solvers.fit import fit
from ..solvers.inputs import (
    check_columns,
    check_model,
    check_takes_prior,
    read_any_rows,
    read_model,
    read_prior,
    to_device,
)
from ..solvers.optimum import Fit
from .baseline import Baseline, baseline
from .likelihood import project
from .student import critical_value


class Predictive(NamedTuple):
    """The distribution of a linear model's new y: Student's t, or normal where `df` is infinite."""

    mean: Array
    scale: Array
    df: Array

    @property
    def std(self) -> Array:
        return self.scale * _inflation(self.df) ** 0.5

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        half = critical_value(level, self.df) * self.scale
        return self.mean - half, self.mean + half


@names_status
class Posterior(NamedTuple):
    """The result of `posterior`: a multivariate t, which is normal where `df` is infinite.

    Attributes:
        theta: Its centre, which is the MAP estimate.
        status, steps: As from `fit`. Unless the status is OK the posterior is improper, and the rest is NaN.
        root: Its scale matrix is root @ root.T.
        df: Finite only where the noise is unknown.
        noise_variance: As given, or the scale of its posterior. NaN unless the model is linear.
        log_evidence: log p(y). A coefficient that the prior leaves free counts with density 1.
            It is NaN for a model with no `constant`.
    """

    theta: Array
    status: Array
    steps: Array
    root: Array
    df: Array
    noise_variance: Array
    log_evidence: Array

    def explain(self) -> str:
        """The cause of each status that is not OK, and its remedy."""
        return explanation(self.status)

    @property
    def covariance(self) -> Array:
        return _covariance(self.root, self.df)

    def sample(self, key: Array, count: int) -> Array:
        """Draws of θ, along a new leading axis."""
        check_count("count", count)
        check_memory(4 * int(count) * self.theta.nbytes, f"{count:,} draws", "lower count")
        first, second = jax.random.split(key)
        dtype = self.theta.dtype
        df = jnp.where(self.df < jnp.inf, self.df, 1)
        draws = matmul(jax.random.normal(first, (count, self.theta.size), dtype), self.root.T)
        stretch = jnp.sqrt(df / jax.random.chisquare(second, df, (count, 1), dtype))
        draws *= jnp.where(self.df < jnp.inf, stretch, 1)
        return self.theta[None] + jax.vmap(lambda draw: draw.reshape(self.theta.shape[::-1]).T)(draws)

    def predict(self, X: Any, noise: bool = True, weights: Any = 1.0) -> Predictive:
        """The distribution of a new y of this weight at each row, or without `noise` of θᵀx."""
        check_indexes(X=X, weights=weights)
        mean, variance = project(self.theta, self.root, X)
        if noise:
            variance += self.noise_variance / each_row("weights", weights, mean, positive=True)
        return Predictive(mean, variance**0.5, self.df)

    def probability(self, X: Any, offset: Any = 0.0) -> Array:
        """A logistic model's P(y = 1) at each row, averaged over the posterior."""
        check_indexes(X=X, offset=offset)
        mean, variance = project(self.theta, self.root, X)
        return mean_probability(mean + each_row("offset", offset, mean), jnp.sqrt(variance))


class LaplacePosterior(Posterior):
    """The posterior of a model whose h is not the logistic function."""

    def probability(self, X: Any, offset: Any = 0.0) -> Array:
        raise ValueError("probability is for jl.logistic; average this model's hypothesis over sample()")


@pure
def posterior(
    model: Model,
    X: Any,
    y: Any,
    *,
    prior: Prior | None = None,
    noise_variance: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = False,
    start: Any = None,
) -> Posterior:
    """The distribution of θ given the data. The other arguments are those of `fit`.

    Args:
        prior: A Gaussian prior. The default is flat.
        noise_variance: A linear model's σ², if it is known. Otherwise p(σ²) ∝ 1 / σ², and θ's prior has the
            precision `prior.precision / σ²`.

    Returns:
        A `Posterior`. Where X is (m, n) and y is (m,), its `theta` is (n,) and its `covariance` is (n, n).

    Examples:
        >>> X, y = np.ones((3, 1)), [1.0, 2.0, 3.0]
        >>> belief = jl.posterior(jl.linear, X, y, prior=jl.Prior(1.0), noise_variance=1.0)
        >>> print(np.array(belief.theta).round(3), np.array(belief.covariance).round(3))
        [1.5] [[0.25]]
    """
    check_model(model, "posterior")
    check_takes_prior(model)
    rows = read_any_rows(X, y, weights, offset)
    check_columns(rows.X)
    model, noise = read_model(model, [rows], offset), check_noise(model, prior, noise_variance)
    prior = penalty(Prior() if prior is None else prior, noise)
    result = fit(model, **rows._asdict(), prior=prior, intercept=intercept, start=start, curvature=True)
    dtype = result.theta.dtype
    targets = to_device(rows._replace(X=None, offset=None), dtype, len(rows.y))
    base = baseline(model, targets, False, deviance=False)
    found = from_fit(model, result, read_prior(model, prior, rows.X.shape[1], intercept, dtype), base, noise)
    if model in (linear, logistic):
        return found
    return LaplacePosterior(*found)


def check_noise(model: Model, prior: Any, noise_variance: Any) -> Any:
    """The noise variance as an array, or None if it is unknown or the model has none."""
    if getattr(prior, "l1", None) is not None:
        raise ValueError("the prior has an l1 part, which has no closed-form posterior; use a Gaussian prior")
    if getattr(prior, "has_corners", False):
        raise ValueError("the prior has bounds, which leave no closed-form posterior; use a Gaussian prior")
    if noise_variance is None:
        return None
    if not model.dispersed:
        raise ValueError("noise_variance is for jl.linear only")
    noise = as_array("noise_variance", noise_variance, (0,))
    if is_concrete(noise) and not 0 < noise < math.inf:
        raise ValueError(f"noise_variance must be finite and above 0, but it is {noise}")
    return noise


def penalty(prior: Any, noise: Any) -> Any:
    """The prior beside J_l, whose likelihood term is J_l / σ²."""
    if noise is None or not isinstance(prior, Prior):
        return prior
    precision = as_array("the prior's precision", prior.precision, (0, 1, 2))
    return prior._replace(precision=precision.astype(float) * noise.astype(float))


@jit
def from_fit(model: Model, result: Fit, prior: Prior, base: Baseline, noise: Any) -> Posterior:
    """The posterior around a MAP fit under an expanded prior."""
    dtype = result.theta.dtype
    energy = result.cost + prior.cost(result.theta.T.ravel())
    diagonal = jnp.diagonal(prior.precision)
    rounding = jnp.sqrt(64 * jnp.finfo(dtype).eps * jax.lax.stop_gradient(diagonal))
    spread = orthonormalise(prior.precision, jnp.diag(rounding))[0]
    flat = jnp.sum(~kept(spread), dtype=dtype)
    # Occam's factor: the posterior's volume over the prior's.
    occam = (
        jnp.linalg.slogdet(result.factor)[1] - jnp.log(jnp.where(kept(spread), jnp.diagonal(spread), 1)).sum()
    )
    evidence = occam + flat * math.log(2 * math.pi) / 2
    df = jnp.array(jnp.inf, dtype)
    spare = base.rows - flat
    if not model.dispersed:
        variance = jnp.array(jnp.nan, dtype)
        evidence = evidence - energy
    elif noise is not None:
        variance = jnp.asarray(noise, dtype)
        evidence -= energy / variance + spare * jnp.log(variance) / 2
    else:
        df = jnp.where(spare > 0, spare, jnp.nan)
        variance = 2 * energy / df
        evidence = evidence + gammaln(df / 2) - df * jnp.log(energy) / 2
    root = result.factor * (jnp.sqrt(variance) if model.dispersed else 1)
    status = first_status(
        (result.status != Status.OK.value, result.status),
        (jnp.isnan(df), Status.RANK_DEFICIENT),
        (jnp.isnan(evidence), Status.INVALID_INPUT),
    )
    evidence += base.constant
    root, evidence = (jnp.where(status == Status.OK.value, part, jnp.nan) for part in (root, evidence))
    return Posterior(result.theta, status, result.steps, root, df, variance, evidence)


@jit
def _covariance(root: Array, df: Array) -> Array:
    return matmul(root, root.mT) * _inflation(df)[..., None, None]


@jit
def _inflation(df: Array) -> Array:
    """The variance of Student's t."""
    return jnp.where(df > 2, 1 / (1 - 2 / jnp.maximum(df, 2)), jnp.inf)


@jit
def mean_probability(mean: Array, sd: Array) -> Array:
    """The mean of h(z) for a normal z. It is P(L < z) for a logistic L, so sum over the narrower one."""
    nodes = jnp.asarray(np.linspace(-1, 1, 145), mean.dtype)

    def average(values: Array, density: Array) -> Array:
        return matmul(values, density / density.sum())

    def one_row(row: tuple[Array, Array]) -> Array:
        mean, sd = row
        over_z = average(logistic.h(mean + sd * 9 * nodes), jnp.exp(-((9 * nodes) ** 2) / 2))
        over_l = average(ndtr((mean - 36 * nodes) / jnp.maximum(sd, 1)), logistic.curvature(36 * nodes))
        return jnp.where(sd < 3, over_z, over_l)

    return jax.lax.map(one_row, (mean, sd), batch_size=4096)
