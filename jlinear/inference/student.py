"""Student's t distribution, which `jax.scipy` lacks. An infinite `df` gives the normal distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betainc, erfc
from numpy.polynomial import chebyshev

from .._core.checks import as_array
from .._core.compiled import jit
from .._core.precision import matmul
from .._core.types import Numbers

_NODES = 20  # of the series that gives many critical values at once
# Up to these degrees of freedom the tail comes from the beta function, and beyond them from Hill's expansion.
_MOST_DF_IN_FLOAT64 = 1e4
_MOST_DF_IN_FLOAT32 = 30
# A critical value is sought between these ends. So many bisections of its logarithm leave only rounding.
_LEAST_T = 1e-17
_MOST_T = 1e17
_HALVINGS = 60


@jit
def two_sided_tail(t: Array, df: Array) -> Array:
    """P(|T| > |t|)."""
    df = jax.lax.stop_gradient(jnp.asarray(df, t.dtype))
    # The beta function loses digits as df grows, and Hill's expansion gains them.
    if t.dtype == jnp.float64:
        limit = _MOST_DF_IN_FLOAT64
    else:
        limit = _MOST_DF_IN_FLOAT32
    # The clip keeps t² finite and above zero, and with it the derivatives.
    square = jnp.clip(abs(t), jnp.finfo(t.dtype).eps, jnp.finfo(t.dtype).max ** 0.49) ** 2
    exact = _beta_tail(square, jnp.minimum(df, limit))
    expanded = erfc(_normal_score(square, jnp.clip(df, limit, 1e15)) / 2**0.5)
    return jnp.where(df > 0, jnp.where(df > limit, expanded, exact), jnp.nan)


def critical_value(level: Numbers, df: Array) -> Array:
    """The t for which P(|T| < t) = level. A level outside (0, 1) is an error, or NaN under a trace."""
    check_level(level)
    return _critical_value(level, df)


@jit
def _critical_value(level: Numbers, df: Array) -> Array:
    tail = jnp.asarray(1 - level, df.dtype)
    if df.size <= 4 * _NODES:
        return _invert_tail(tail, df)

    # Each value takes a search. But log t is smooth in 1 / df, so many are read from Chebyshev's series.
    inverse = jax.lax.stop_gradient(1 / df)
    middle = (jnp.nanmax(inverse) + jnp.nanmin(inverse)) / 2
    radius = jnp.nanmax(inverse) - middle
    nodes = chebyshev.chebpts1(_NODES)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1)).astype(df.dtype)
    at_nodes = jnp.log(_invert_tail(tail, 1 / (middle + radius * nodes.astype(df.dtype))))
    series = matmul(to_series, at_nodes)
    x = (inverse - middle) / jnp.where(radius > 0, radius, 1)
    last = jnp.zeros_like(x)
    before = last
    for coefficient in series[:0:-1]:  # Clenshaw's recurrence
        last, before = coefficient + 2 * x * last - before, last
    return jnp.where(df > 0, jnp.exp(series[0] + x * last - before), jnp.nan)


def check_level(level: Numbers) -> None:
    """A concrete level lies strictly between 0 and 1."""
    level = as_array("level", level, (0,))
    if not isinstance(level, jax.core.Tracer) and not 0 < float(level) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, such as 0.95, but it is {level}")


@jax.custom_jvp
def _invert_tail(tail: Array, df: Array) -> Array:
    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = jnp.sqrt(low * high)
        beyond = two_sided_tail(middle, df) < tail
        return jnp.where(beyond, low, middle), jnp.where(beyond, middle, high)

    _, t = jax.lax.fori_loop(0, _HALVINGS, halve, (jnp.full_like(df, _LEAST_T), jnp.full_like(df, _MOST_T)))
    return jnp.where((df > 0) & (tail > 0) & (tail < 1), t, jnp.nan)


@_invert_tail.defjvp
def _invert_tail_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    t = _invert_tail(*primals)
    slope = jax.jvp(lambda t: two_sided_tail(t, primals[1]), (t,), (jnp.ones_like(t),))[1]
    return t, tangents[0] / slope


def _beta_tail(square: Array, df: Array) -> Array:
    # Each form keeps its argument away from 1, where it would lose digits.
    near = square < 1
    a = jnp.where(near, 0.5, df / 2)
    b = jnp.where(near, df / 2, 0.5)
    share = betainc(a, b, jnp.where(near, square, df) / (df + square))
    return jnp.where(near, 1 - share, share)


def _normal_score(square: Array, df: Array) -> Array:
    """The normal deviate with the same tail, by Hill's (1970) algorithm 395."""
    b = 48 * (df - 0.5) ** 2
    y = (df - 0.5) * jnp.log1p(square / df)
    y = jnp.minimum(y, 2e3)  # the tail has underflowed by here
    correction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y**2 + 100 + b) + y + 3
    return (1 + correction / b) * jnp.sqrt(y)
