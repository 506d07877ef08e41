"""Poisson regression, for counts: h = eᶻ, and the loss is h − y log h.

X is (m, n) and θ is (n,). y is (m,), and holds counts or rates of at least 0.

Examples:
    >>> fit = jl.fit(jl.poisson, np.ones((3, 1)), [1, 2, 6])
    >>> print(f"{np.exp(fit.theta[0]):.2f}")  # the mean count
    3.00
"""

import jax.numpy as jnp
from jax import Array

from .._core.precision import namespace, special
from .._core.types import Numbers
from .model import Model, document

_SMALL_COUNT = 0.1  # stands for a count of 0 in the first guess, as in R's glm


def h(z: Array) -> Array:
    return jnp.exp(z)


def loss(z: Array, y: Array) -> Array:
    return h(z) - y * z


def error(z: Array, y: Array) -> Array:
    return h(z) - y


def curvature(z: Array) -> Array:
    return h(z)


def saturated(y: Numbers) -> Numbers:
    return y + special(y).entr(y)


def is_count(y: Numbers) -> Numbers:
    """A weight repeats a count. With rates, it is the exposure of one row."""
    return y == y.round()


def constant(y: Numbers, w: Numbers) -> Numbers:
    xp = namespace(y, w)
    functions = special(y, w)
    exposure = xp.where(is_count(y).all() | (w == 0), 1, w)
    return (w * (y * xp.log(exposure) - functions.gammaln(exposure * y + 1) / exposure)).sum()


poisson = Model(
    "poisson",
    h,
    loss,
    error,
    curvature,
    allows=lambda y: y >= 0,
    targets="counts or rates of at least 0",
    convex=True,
    guess=lambda y: jnp.log(jnp.where(y > 0, y, _SMALL_COUNT)),
    saturated=saturated,
    constant=constant,
    repeats=is_count,
    null=lambda y, w: w.sum() * saturated((w * y).sum() / w.sum()),
    harm=lambda move, y: jnp.where(y > 0, jnp.abs(move), move),
)
document(poisson, __doc__)
