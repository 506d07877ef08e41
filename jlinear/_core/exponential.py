"""A quick exponential, for kernel weights."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

from .platforms import if_serial

# 2^t = 1 + t p(t) from t = −½ to ½, with an error of a few roundings.
_RISE = Chebyshev.interpolate(lambda t: np.expm1(t * math.log(2)) / t, 9, [-0.5, 0.5])
_EXP2 = [1.0, *_RISE.convert(kind=Polynomial).coef.tolist()]


@jax.custom_jvp
def exp2(t: Array) -> Array:
    """2^t. On a CPU, this polynomial takes under half the time of XLA's float64 exponential."""
    if t.dtype != jnp.float64:
        return jnp.exp2(t)
    return if_serial(_polynomial_exp2, jnp.exp2, t)


@exp2.defjvp
def _exp2_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = exp2(*primals)
    return value, math.log(2) * value * tangents[0]


def _polynomial_exp2(t: Array) -> Array:
    t = jnp.maximum(t, -1023.0)  # whose exponent bits spell zero
    whole = jax.lax.round(t, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = t - whole
    # The even and odd terms are kept apart, so that the processor can overlap them.
    square = fraction * fraction
    even, odd = (functools.reduce(lambda p, c: p * square + c, _EXP2[k::2][::-1]) for k in (0, 1))
    exponent = jax.lax.bitcast_convert_type(whole + (2.0**52 + 1023), jnp.int64) << 52
    return (even + fraction * odd) * jax.lax.bitcast_convert_type(exponent, jnp.float64)
