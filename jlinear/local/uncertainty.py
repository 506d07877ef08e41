"""The noise around a local fit, and its degrees of freedom, with no n × n matrix.

L is the smoother matrix without robust weights, and M = (I − L)(I − L)ᵀ. Rows of weight zero take no part.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import matmul, namespace
from . import polynomial
from .batches import pad, power_of_two, split
from .kernels import sharpness, squared_distances
from .moments import Frame, Queries
from .robust import inflation, residuals, residuals_from
from .smoother import Smoother

# δ₂ takes cubic time. Above this many rows it is taken to equal δ₁, as it would for a projection.
EXACT_ROWS = 2048


class Noise(NamedTuple):
    """What the residuals say."""

    leverage: Any  # (m,) the diagonal of L
    delta1: Any  # tr M
    scale: Any  # (r,) the SD of the noise at unit weight, if that is constant
    variances: Any  # (m, r) each row's own estimate of its variance
    influence: Any  # (m, terms) from which any row of L can be rebuilt


def unit_variances(weights: Any) -> Any:
    """Two noise columns: ones, and the variance 1 / w that a row's weight implies."""
    xp = namespace(weights)
    return xp.stack([xp.ones_like(weights), 1 / xp.where(weights > 0, weights, 1)], axis=1)


def leverages(smoother: Smoother, influence: Any, weights: Any) -> Any:
    """The diagonal of L, from the fit at the rows themselves."""
    kernel = smoother.settings.kernel
    # Every built-in kernel is 1 at its centre.
    peak = 1 if kernel.decreasing else kernel.weight(jnp.zeros(1, weights.dtype))
    return weights * influence[:, 0] * namespace(weights).asarray(peak, weights.dtype)


def measure_noise(smoother: Smoother, y: Any, weights: Any, robust: Any | None) -> Noise:
    """Fit the rows themselves, and estimate the noise as R's loess does."""
    xp, present = namespace(y, weights), weights > 0
    if robust is not None:  # R smooths pseudo-values, in which the outliers are pulled in.
        raw = residuals(smoother, y, weights * robust)
        factor = inflation(raw, weights, robust)
        y = y - raw + robust[:, None] * raw * factor
    fit = smoother.fit(smoother.own_queries, y, weights, unit_variances(weights))
    errors, leverage = residuals_from(y, fit.coefficients[:, 0]), leverages(smoother, fit.influence, weights)

    # A residual's variance over its row's: the diagonal of M, and the same under the row weights.
    fitted = present & ~xp.isnan(fit.variance[:, 0])
    plain = xp.where(fitted, 1 - 2 * leverage + fit.variance[:, 0], 0)
    weighted = xp.where(fitted, 1 - 2 * leverage + weights * fit.variance[:, 1], 0)[:, None]
    delta1, tiny = plain.sum(), xp.finfo(y.dtype).eps ** 0.5
    square = xp.sum(weights[:, None] * errors**2, axis=0) / xp.where(delta1 > tiny * len(y), delta1, xp.nan)

    if robust is not None:  # The fit's own lᵢ already hold the robust weights.
        errors = raw * factor * xp.mean(robust, where=present)
    # A row that fits itself has no residual to go by, and borrows the common scale.
    borrowed = xp.nan_to_num(square)[None, :] * unit_variances(weights)[:, 1:]
    variances = xp.where(weighted > tiny, errors**2 / xp.maximum(weighted, tiny), borrowed)
    return Noise(leverage, delta1, xp.sqrt(square), variances, fit.influence)


def residual_df(smoother: Smoother, weights: np.ndarray, noise: Noise) -> float:
    """δ₁² / δ₂, the degrees of freedom of the t distribution behind a band."""
    m = len(weights)
    if np.isnan(noise.scale).any():
        return 0.0
    if m > EXACT_ROWS:
        return float(noise.delta1)
    length = max(256, power_of_two(m))
    queries = smoother.own_queries._replace(live=weights > 0)
    queries, influence = jax.tree.map(lambda leaf: pad(leaf, length), (queries, noise.influence))
    return float(noise.delta1) ** 2 / float(
        _delta2(smoother.frame, queries, influence, np.pad(weights, (0, length - m)))
    )


@jax.jit
def _delta2(frame: Frame, rows: Queries, influence: Array, weights: Array) -> Array:
    """tr M², from one pair of blocks of the rows of I − L at a time."""
    index = jnp.arange(len(weights))

    def of_identity_less_smoother(queries: Queries, influence: Array, own: Array) -> Array:
        kernel = frame.kernel.weight(
            squared_distances(rows.at.T, queries.at.T, frame.metric, sharpness(queries.radius))
        )
        terms = polynomial.monomials(rows.x.T[:, :, None] - queries.x.T[:, None, :], frame.degree)
        smoother = jnp.where(
            kernel > 0, kernel * weights[:, None] * jnp.sum(terms * influence.T[:, None, :], axis=0), 0
        )
        return jnp.where(
            queries.live[None, :], (index[:, None] == own[None, :]).astype(weights.dtype) - smoother, 0
        )

    blocks = split((rows, influence, index), 128)

    def against_all(block: Any) -> Array:
        left = of_identity_less_smoother(*block).T
        return jax.lax.map(
            lambda other: jnp.sum(matmul(left, of_identity_less_smoother(*other)) ** 2), blocks
        ).sum()

    return jax.lax.map(against_all, blocks).sum()
