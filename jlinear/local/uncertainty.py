"""The noise around a local fit, and its degrees of freedom, with no n × n matrix beyond a few rows.

L is the smoother matrix without robust weights, and M = (I − L)(I − L)ᵀ. Rows of weight zero take no part.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.compiled import jit
from .._core.precision import Numbers, matmul, namespace
from .._core.status import Status
from . import polynomial
from .batches import pad, padded_length, split
from .geometry import Geometry, Queries, Sample, plain_distances
from .kernels import safe_sqrt
from .robust import inflation, residuals
from .smoother import Smoother

# δ₂ takes cubic time. Above this many rows it is taken to equal δ₁, as it would for a projection.
EXACT_ROWS = 2048


class Noise(NamedTuple):
    """What the residuals say."""

    leverage: Numbers  # (m,) the diagonal of L
    delta1: Numbers  # tr M
    scale: Numbers  # (r,) the SD of the noise at unit weight, if that is constant
    variances: Numbers  # (m, r) each row's own estimate of its variance
    influence: Numbers  # (m, terms) from which any row of L can be rebuilt


def unit_variances(weights: Numbers) -> Numbers:
    """Two noise columns: ones, and the variance 1 / w that a row's weight implies."""
    xp = namespace(weights)
    return xp.stack([xp.ones_like(weights), 1 / xp.where(weights > 0, weights, 1)], axis=1)


def leverages(geometry: Geometry, influence: Numbers, weights: Numbers) -> Numbers:
    """The diagonal of L, from the constant term of the influence at the rows themselves."""
    return weights * influence * namespace(influence).asarray(geometry.kernel.peak(weights.dtype))


def measure_noise(smoother: Smoother, y: Numbers, weights: Numbers, robust: Numbers | None) -> Noise:
    """Fit the rows themselves, and estimate the noise as R's loess does."""
    xp, present = namespace(y, weights), weights > 0
    own = smoother.locate(smoother.points)
    if robust is not None:  # R smooths pseudo-values, in which the outliers are pulled in.
        pulled = smoother.fit(own, y, weights * robust)
        raw, empty = residuals(y, pulled), (pulled.status == Status.NO_NEIGHBOURS.value)[:, None]
        factor = inflation(raw, weights, robust)
        raw = xp.where(robust[:, None] > 0, raw, 0)  # A huge one would cancel the fit, or overflow.
        y = xp.where(empty, y, pulled.coefficients[:, 0]) + robust[:, None] * raw * factor
    fit = smoother.fit(own, y, weights, unit_variances(weights))
    errors, leverage = residuals(y, fit), leverages(smoother.geometry, fit.influence[:, 0], weights)

    # A residual's variance over its row's: the diagonal of M, and the same under the row weights.
    fitted = present & (fit.status != Status.NO_NEIGHBOURS.value)
    plain = xp.where(fitted, 1 - 2 * leverage + fit.variance[:, 0], 0)
    weighted = xp.where(fitted, 1 - 2 * leverage + weights * fit.variance[:, 1], 0)[:, None]
    delta1, tiny = plain.sum(), xp.finfo(y.dtype).eps ** 0.5
    square = xp.sum(weights[:, None] * errors**2, axis=0) / xp.where(delta1 > tiny * len(y), delta1, xp.nan)

    if robust is not None:  # The fit's own lᵢ already hold the robust weights.
        errors = raw * factor * xp.mean(robust, where=present)
    # A row that fits itself has no residual to go by, and borrows the common scale.
    borrowed = xp.nan_to_num(square)[None, :] * unit_variances(weights)[:, 1:]
    variances = xp.where(weighted > tiny, errors**2 / xp.maximum(weighted, tiny), borrowed)
    return Noise(leverage, delta1, safe_sqrt(square), variances, fit.influence)


def residual_df(smoother: Smoother, weights: np.ndarray, noise: Noise) -> float:
    """δ₁² / δ₂, the degrees of freedom of the t distribution behind a band."""
    m = len(weights)
    if np.isnan(noise.scale).any():
        return 0.0
    if m > EXACT_ROWS:
        return float(noise.delta1)
    own = pad((smoother.locate(smoother.points), noise.influence), padded_length(m))
    rows = smoother.sample(weights[:, None], weights)
    return float(noise.delta1) ** 2 / float(_delta2(smoother.geometry, rows, *own))


@jit
def _delta2(geometry: Geometry, rows: Sample, own: Queries, influence: Array) -> Array:
    """tr M². Only so few rows are allowed that I − L fits in memory."""
    index = jnp.arange(len(rows.x))

    def of_identity_less_smoother(queries: Queries, influence: Array, number: Array) -> Array:
        kernel = geometry.weights(rows, queries, plain_distances) * rows.weights[:, None]
        terms = polynomial.monomials(rows.x.T[:, :, None] - queries.x.T[:, None, :], geometry.degree)
        smoother = jnp.where(kernel > 0, kernel * jnp.sum(terms * influence.T[:, None, :], axis=0), 0)
        identity = (index[:, None] == number[None, :]).astype(kernel.dtype)
        return jnp.where(rows.weights[number][None, :] > 0, identity - smoother, 0)

    blocks = split((own, influence, index), 128)

    left = jax.lax.map(lambda block: of_identity_less_smoother(*block).T, blocks).reshape(len(index), -1)
    return jnp.sum(matmul(left, left.T) ** 2)
