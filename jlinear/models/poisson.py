"""Poisson regression, for counts: h = eᶻ, and the loss is h − y log h."""

import jax.numpy as jnp
from jax import Array

from .._core.precision import Numbers, special
from .model import Model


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


poisson = Model(
    "poisson",
    h,
    loss,
    error,
    curvature,
    allows=lambda y: y >= 0,
    targets="counts or rates of at least 0",
    convex=True,
    guess=lambda y: jnp.log(jnp.where(y > 0, y, 0.1)),
    saturated=saturated,
    constant=lambda y, w: -(w * special(y).gammaln(y + 1)).sum(),
    null=lambda y, w: w.sum() * saturated((w * y).sum() / w.sum()),
    harm=lambda move, y: jnp.where(y > 0, jnp.abs(move), move),
)
