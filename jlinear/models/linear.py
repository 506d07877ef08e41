"""Linear regression: h = z, and J_l = ½ Σ (h − y)²."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .model import Model


def h(z: Array) -> Array:
    return z


def loss(z: Array, y: Array) -> Array:
    return (h(z) - y) ** 2 / 2


def error(z: Array, y: Array) -> Array:
    return h(z) - y


def curvature(z: Array) -> Array:
    return jnp.ones_like(z)


def allows(y: Array) -> Array:
    return abs(y) < float("inf")


linear = Model("linear", h, loss, error, curvature, "quadratic", allows, "finite numbers")


def J_l(theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The least-squares cost ½ Σ wᵢ (θᵀxᵢ − yᵢ)²."""
    return linear.cost(theta, X, y, weights)
