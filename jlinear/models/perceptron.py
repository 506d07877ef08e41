"""The perceptron: h = 1 if z ≥ 0, else 0, and J_p = Σ (h − y) z."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .model import Model


def h(z: Array) -> Array:
    # A comparison alone would turn NaN into a confident 0.
    return jnp.where(jnp.isnan(z), jnp.nan, (z >= 0).astype(z.dtype))


def loss(z: Array, y: Array) -> Array:
    # Unlike max(0, ·), this form has the lectures' gradient on the boundary too.
    return (h(z) - y) * z


def error(z: Array, y: Array) -> Array:
    return h(z) - y


def curvature(z: Array) -> Array:
    return jnp.zeros_like(z)


def allows(y: Array) -> Array:
    return (y == 0) | (y == 1)


perceptron = Model("perceptron", h, loss, error, curvature, "kinked", allows, "the two classes 0 and 1")


def J_p(theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The perceptron criterion Σ wᵢ (hᵢ − yᵢ) θᵀxᵢ: the total margin of the mistakes."""
    return perceptron.cost(theta, X, y, weights)
