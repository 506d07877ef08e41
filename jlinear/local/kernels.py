"""Kernels: a row's weight as a function of its squared distance u², in bandwidths, from the query."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

from .._core.checks import check_choice
from .._core.precision import matmul


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A weight function, and what the fast methods may assume about it."""

    weight: Callable[[Array], Array]
    decreasing: bool = True  # so that a box's nearest point bounds the weights of all its rows
    powers: tuple[int, int] | None = None  # (a, b), if it is (1 − uᵃ)ᵇ up to some distance, and 0 beyond


# 2^t = 1 + t p(t) from t = −½ to ½, with an error of a few roundings.
_RISE = Chebyshev.interpolate(lambda t: np.expm1(t * math.log(2)) / t, 9, [-0.5, 0.5])
_EXP2 = [1.0, *_RISE.convert(kind=Polynomial).coef.tolist()]


@jax.custom_jvp
def _exp2(t: Array) -> Array:
    """2^t. On a CPU, this polynomial takes under half the time of XLA's float64 exponential."""
    if t.dtype != jnp.float64:
        return jnp.exp2(t)
    return jax.lax.platform_dependent(t, cpu=_polynomial_exp2, default=jnp.exp2)


@_exp2.defjvp
def _exp2_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = _exp2(*primals)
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


def safe_sqrt(u2: Array) -> Array:
    """The square root, with a finite derivative for a query that sits on a row."""
    return jnp.where(u2 > 0, jnp.sqrt(jnp.where(u2 > 0, u2, 1)), 0)


def _slack(u2: Array) -> float:
    """A row this close to the edge lies on it, whichever way its distance was rounded."""
    return 16 * float(jnp.finfo(u2.dtype).eps)


def _gaussian(u2: Array) -> Array:
    return _exp2(u2 * (-0.5 / math.log(2)))


def _tricube(u2: Array) -> Array:
    inside = u2 < 1 - _slack(u2)
    u2 = jnp.where(inside, u2, 1)
    return (1 - u2 * safe_sqrt(u2)) ** 3


def _epanechnikov(u2: Array) -> Array:
    return jnp.where(u2 < 1 - _slack(u2), 1 - u2, 0)


def _uniform(u2: Array) -> Array:
    return (u2 <= 1 + _slack(u2)).astype(u2.dtype)


def _lowess(u2: Array) -> Array:
    return jnp.where(u2 <= 0.001**2, 1, jnp.where(u2 <= 0.999**2, _tricube(u2), 0))


GAUSSIAN = Kernel(_gaussian)
KERNELS = {
    "gaussian": GAUSSIAN,
    "tricube": Kernel(_tricube, powers=(3, 3)),
    "epanechnikov": Kernel(_epanechnikov, powers=(2, 1)),
    "uniform": Kernel(_uniform, powers=(1, 0)),
}
# R's lowess rounds tricube off at both ends. Its flat top is within 3e-9 of the polynomial.
LOWESS = Kernel(_lowess, powers=(3, 3))


@dataclasses.dataclass(frozen=True)
class _OfDistance:
    """A user's function of u. Two wrappers of one function are equal, so compiled code is reused."""

    function: Callable[[Array], Array]

    def __call__(self, u2: Array) -> Array:
        return jnp.asarray(self.function(safe_sqrt(u2)), u2.dtype)


def find_kernel(kernel: str | Callable[[Array], Array]) -> Kernel:
    """The kernel with this name, or one made from a user's function of the distance in bandwidths."""
    if not callable(kernel):
        check_choice("kernel", kernel, tuple(KERNELS))
        return KERNELS[kernel]
    distances = np.concatenate([np.linspace(0, 2, 41), np.geomspace(2, 1e4, 23)]).reshape(8, 8)
    with jax.ensure_compile_time_eval():
        sample: Any = kernel(jnp.asarray(distances))
    if isinstance(sample, jax.core.Tracer):
        raise ValueError("kernel must not close over traced values; put what varies into tau or coordinates")
    sample = np.asarray(sample, float)
    if sample.shape != distances.shape:
        raise ValueError("kernel must act on each entry of an array of distances, and keep its shape")
    if not (np.all(np.isfinite(sample) & (sample >= 0)) and sample.any()):
        raise ValueError("kernel must give a finite weight, at least 0, for every distance, and some above 0")
    return Kernel(_OfDistance(kernel), decreasing=False)


def sharpness(radius: Array) -> Array:
    """1 / radius². A radius of zero leaves weight only for rows that coincide with the query."""
    huge = math.sqrt(jnp.finfo(radius.dtype).max)
    return jnp.where(radius > 0, 1 / jnp.where(radius > 0, radius, 1) ** 2, huge)


@jax.custom_jvp
def squared_distances(rows: Array, queries: Array, metric: Array, factor: Array) -> Array:
    """u² for rows (e, R) and queries (e, Q), as (R, Q). `metric` scales each axis, `factor` each query."""
    # Subtracting before scaling keeps the digits of coordinates such as timestamps.
    squares = (((r[:, None] - q[None, :]) * m) ** 2 for r, q, m in zip(rows, queries, metric, strict=True))
    if len(metric) <= 12:
        return sum(squares) * factor[None, :]
    gaps = (rows[:, :, None] - queries[:, None, :]) * metric[:, None, None]
    return jnp.sum(gaps**2, axis=0) * factor[None, :]


@jax.custom_jvp
def expanded_distances(rows: Array, queries: Array, metric: Array, factor: Array) -> Array:
    """The same as |a|² − 2 a·b + |b|² about the queries' centre: one matrix product, but off by ε |b|²."""
    left, right = _expand(rows, queries, metric, factor)
    return jnp.maximum(matmul(left.T, right), 0)  # Rounding must not make a weight overflow.


def _expand(rows: Array, queries: Array, metric: Array, factor: Array) -> tuple[Array, Array]:
    """Two matrices, of which `left.T @ right` is u²."""
    centre = jax.lax.stop_gradient(queries.mean(axis=1, keepdims=True))
    a, b = (rows - centre) * metric[:, None], (queries - centre) * metric[:, None]
    left = jnp.vstack([a, jnp.sum(a**2, axis=0), jnp.ones_like(a[0])])
    return left, jnp.vstack([-2 * b, jnp.ones_like(b[0]), jnp.sum(b**2, axis=0)]) * factor[None, :]


def _distances_jvp(distances: Callable, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Differentiate the expanded form, whose backward pass is matrix products and not slow reductions."""
    (left, right), (left_change, right_change) = jax.jvp(_expand, primals, tangents)
    return distances(*primals), matmul(left_change.T, right) + matmul(left.T, right_change)


squared_distances.defjvp(functools.partial(_distances_jvp, squared_distances))
expanded_distances.defjvp(functools.partial(_distances_jvp, expanded_distances))
