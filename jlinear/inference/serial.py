"""Sandwiches for a series, whose nearby rows share their noise.

The sums of scores over every window of `lags` + 1 rows give the triangular weights of Newey and West (1987),
"A simple, positive semi-definite, heteroskedasticity and autocorrelation consistent covariance matrix".

Where the lags are not given, they follow the rule of Andrews (1991), "Heteroskedasticity and autocorrelation
consistent covariance matrix estimation". The scores are then prewhitened, as by Andrews and Monahan (1992),
and the degrees of freedom allow for the windows' length, as in Sun (2014), "Let's fix it".
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core import small
from .._core.precision import matmul
from .scores import root_of_meat, root_of_sums

_ANDREWS = 1.1447  # the constant of his rule, for triangular weights
_LONGEST = 0.5  # the share of the rows that a window may take
_MOST_TAKEN = 0.5  # the share of the noise that correlation may let a fit absorb


def newey_west(gradients: Array, lags: Array | int, most: int) -> Array:
    """A root of the meat. `most` is a bound on the lags."""
    count = len(gradients)
    running = jnp.cumsum(jnp.pad(gradients, ((1, most), (0, 0))), axis=0)
    starts = jnp.maximum(jnp.arange(count + most, dtype=jnp.int32) - lags, 0)
    return root_of_sums(running[1:] - running[starts]) / jnp.sqrt(jnp.asarray(lags + 1, gradients.dtype))


def prewhitened(gradients: Array, count: Array, rank: Array) -> tuple[Array, Array, Array]:
    """A root of the meat, its degrees of freedom, and the lags. `count` rows fit `rank` coefficients."""
    # In a basis in which the scores have covariance I, their product at lag 1 is a stable autoregression.
    spread = root_of_meat(matmul(gradients.T, gradients))
    series = jax.lax.linalg.triangular_solve(spread, gradients, lower=True, transpose_a=True)
    carry = matmul(series[1:].T, series[:-1])
    shocks = series[1:] - matmul(series[:-1], carry.T)

    steady = jax.lax.stop_gradient(jnp.where(jnp.isfinite(carry), carry, 0))
    persistence = jnp.maximum(jax.lax.linalg.eigh(steady)[1].max(), 0)
    lags = _lags(persistence, count)
    root = newey_west(shocks, lags, int(_LONGEST * len(gradients)))
    eye = jnp.eye(len(carry), dtype=carry.dtype)
    root = small.solve(eye - carry, root, jnp.zeros_like(eye[0]))[0]

    # A coefficient takes one row's worth of noise from the residuals, times its variance's inflation.
    taken = jnp.maximum(rank, jnp.minimum(jnp.sum(root**2), _MOST_TAKEN * count))
    root = matmul(spread, root) * jnp.sqrt(count / (count - taken))

    # The scores sum to 0, which shrinks a long window's sum.
    share = (lags + 1).astype(count.dtype) / count
    shrinkage = 1 - share + share**2 / 3
    # Half the relative variance of the meat: the windows' part, and then the autoregression's.
    noise = 2 * share / 3 + 2 * (1 + persistence) / (1 - persistence) / count
    return root / jnp.sqrt(shrinkage), 1 / noise, lags


def _lags(persistence: Array, count: Array) -> Array:
    """Andrews's rule, but no fewer than Newey and West's, since lag 1 need not show a later correlation."""
    ratio = 2 * persistence / (1 - persistence**2)
    lags = jnp.maximum(_ANDREWS * (ratio**2 * count) ** (1 / 3), 4 * (count / 100) ** (2 / 9))
    return jnp.minimum(lags, _LONGEST * count).astype(jnp.int32)
