"""Whether the noise is as a likelihood says, so that its classical standard errors hold.

If it is, each row's squared error has its curvature as its mean. These are score tests of that, in the
studentised form of Koenker (1981), "A note on studentizing a test for heteroscedasticity". One is of the
noise's size. The others ask whether it follows a column, θᵀx or a row's weight in an estimate. Together they
reject a true model in about 1 fit of 16.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from .._core.precision import matmul
from .scores import Scores, is_spare

# How often each kind of test may reject a true model. Least squares needs no test of size.
_TOO_LARGE = 0.03
_TOO_SMALL = 0.005
_UNEVEN = 0.035
_UNEVEN_IN_LEAST_SQUARES = 0.1
# A pattern that changes a variance by less than this share does not count, however many rows show it.
_NEGLIGIBLE = 0.01


class _Noise(NamedTuple):
    """The size of each row's error."""

    excess: Array  # what is seen, less what is expected
    expected: Array
    units: Array  # how many rows each stands for


def disagrees(scores: Scores, copies: Array) -> Array:
    """Whether the tests reject the model's variance. A row stands for `copies` units."""
    left = 1 - scores.leverages / jnp.maximum(copies, 1)
    units = jnp.where(is_spare(left), copies, 0)
    residuals = scores.errors / (jnp.maximum(copies, 1) * jnp.sqrt(jnp.where(units > 0, left, 1)))[None]
    if scores.model.dispersed:
        return _least_squares_disagrees(scores, residuals[0], units)
    return _likelihood_disagrees(scores, jnp.sum(residuals**2, axis=0), units)


def _least_squares_disagrees(scores: Scores, residuals: Array, units: Array) -> Array:
    """With few rows, the residuals' sizes show more than their squares, which one outlier can rule.

    The term in their signs keeps skewed noise from passing for uneven noise, as in Im (2000), "Robustifying
    Glejser test of heteroskedasticity".
    """
    roots = jnp.sqrt(jnp.where(units > 0, scores.weights, 1))
    residuals /= roots
    sizes = jnp.abs(residuals) - residuals * jnp.average(jnp.sign(residuals), weights=units)
    noise = _Noise(sizes / jnp.average(sizes, weights=units) - 1, jnp.ones_like(sizes), units)
    partial = _partial_columns(scores)
    rising = jnp.column_stack([jnp.abs(partial) * roots[:, None], jnp.sqrt(scores.leverages)])
    either = jnp.hstack([partial, scores.z.T])
    return _follows(noise, rising, either, _UNEVEN_IN_LEAST_SQUARES, alike=True)


def _likelihood_disagrees(scores: Scores, squares: Array, units: Array) -> Array:
    # Rows are put on one scale. For counts that is Pearson's, unless so few are expected that one would rule.
    # A curvature may depend on y, and the scale must not.
    each = jnp.maximum(units, 1)
    typical = jnp.full_like(units, jnp.average(scores.rows.y, weights=units))
    scale = (
        1 + jnp.abs(scores._replace(rows=scores.rows._replace(y=typical)).own_curvatures.sum(axis=0)) / each
    )
    scale = jnp.where(jnp.isfinite(scale), scale, 1)
    observed = squares / scale
    expected = scores.own_curvatures.sum(axis=0) / each / scale
    dispersion = jnp.sum(units * observed) / jnp.sum(units * expected)
    noise = _Noise(observed / dispersion - expected, expected, units)

    # The dispersion is about χ² / df. Its cube root is about normal, by Wilson and Hilferty.
    variance = jnp.sum(units * noise.excess**2) / jnp.sum(units * expected) ** 2
    deviate = (dispersion ** (1 / 3) - 1 + variance / 9) / jnp.sqrt(variance / 9)
    too_large = deviate > -float(ndtri(_TOO_LARGE))
    too_small = (deviate < float(ndtri(_TOO_SMALL))) & ~_are_labels(scores)
    wrong_size = (too_large | too_small) & (jnp.abs(dispersion - 1) > _NEGLIGIBLE)

    partial = _partial_columns(scores)
    either = jnp.hstack([partial, scores.z.T])
    return wrong_size | _follows(noise, partial**2 * scale[:, None], either, _UNEVEN, alike=False)


def _partial_columns(scores: Scores) -> Array:
    """Each column, less what the others explain. The intercept stays 1, so that no origin matters."""
    basis = scores.fit.factor[: scores.X.shape[1]]
    directions = basis / jnp.linalg.norm(basis, axis=1, keepdims=True)
    return jnp.where(constant_columns(scores)[None], 1, matmul(matmul(scores.X, basis), directions.T))


def _follows(noise: _Noise, rising: Array, either: Array, level: float, alike: bool) -> Array:
    """Whether the noise rises with a column of `rising`, or rises or falls with one of `either`.

    The level is shared among them, by Bonferroni's rule. `alike` says that the rows have one kurtosis.
    """
    excess = noise.excess
    units = noise.units
    size = jnp.abs(noise.expected)
    columns = jnp.hstack([rising, either])
    centred = columns - matmul(units * size, columns)[None] / jnp.sum(units * size)
    statistic = matmul(units * excess, centred)

    def moment(power: int) -> Array:
        pooled = jnp.sum(units * excess**power) / jnp.sum(units * size**power)
        return pooled * matmul(units * size**power, centred**power)

    variance = moment(2)
    if not alike:
        variance = jnp.maximum(variance, matmul(units * excess**2, centred**2))
    skewness = moment(3) / variance**1.5

    variation = matmul(units * size, jnp.abs(centred))
    rounding = jnp.finfo(size.dtype).eps ** 0.5 * matmul(units * size, jnp.abs(columns))
    matters = (variation > rounding) & (jnp.abs(statistic) > _NEGLIGIBLE * variation)
    deviate = -float(ndtri(level / (rising.shape[1] + 2 * either.shape[1])))
    rises = statistic > jnp.sqrt(variance) * _quantile(deviate, skewness)
    falls = -statistic > jnp.sqrt(variance) * _quantile(deviate, -skewness)
    return jnp.any(matters & rises) | jnp.any((matters & falls)[rising.shape[1] :])


def _quantile(deviate: float, skewness: Array) -> Array:
    """The quantile of a standardised gamma variable that matches a normal deviate, by Wilson and Hilferty."""
    skewness = jnp.clip(skewness, -0.5, 3)
    step = deviate / 6 - skewness / 36
    return 6 * step + 6 * skewness * step**2 + 2 * skewness**2 * step**3


def _are_labels(scores: Scores) -> Array:
    """Whether each y could be certain. Small errors then show a near separation, and not a small noise."""
    if scores.model.saturated is None:
        return jnp.array(False)
    return jnp.all(scores.model.saturated(scores.rows.y) == 0, where=scores.weights > 0)


def constant_columns(scores: Scores) -> Array:
    """Which columns are the same, and not 0, in every row with weight."""
    first = scores.X[jnp.argmax(scores.weights)]
    same = (first[None] == scores.X) | (scores.weights == 0)[:, None]
    return same.all(axis=0) & (first != 0)


def are_counts(scores: Scores) -> Array:
    """Whether the weights count copies of their rows, as in a frequency table, and not a survey's people.

    A table has whole weights and lists each outcome of an x once. Those outcomes balance, so that the sum of
    their errors varies as that of so many single rows would, and not as that of a few heavy ones.
    """
    w = scores.weights

    def is_table() -> Array:
        # Rows of one x are found by sorting on a mixture of the columns that no others are likely to share.
        basis = scores.fit.factor[: scores.X.shape[1]]
        mixture = matmul(basis, np.sqrt(np.arange(basis.shape[1]) + np.pi).astype(w.dtype))
        keys = jnp.sum(scores.X * mixture[None], axis=1)
        if scores.rows.offset is not None:
            keys += scores.rows.offset
        keys = jnp.where(w > 0, keys, jnp.inf)
        keys, y, errors = jax.lax.sort((keys, scores.rows.y, scores.errors[0]), num_keys=2)
        same = (keys[1:] == keys[:-1]) & (keys[1:] < jnp.inf)
        cells = jnp.cumsum(jnp.pad(~same, (1, 0)), dtype=jnp.int32)
        observed = jnp.sum(jax.ops.segment_sum(errors, cells, len(w)) ** 2)
        if_counts = jnp.sum(scores.errors[0] ** 2 / jnp.maximum(w, 1))
        if_survey = jnp.sum(errors**2)
        return ~jnp.any(same & (y[1:] == y[:-1])) & (observed < jnp.sqrt(if_counts * if_survey))

    whole = jnp.all(w == jnp.round(w))
    return jax.lax.cond(whole & (w.max() > 1), is_table, lambda: whole)
