"""The perceptron: h = 1 if z ≥ 0, else 0, and J_p = Σ (h − y) z.

X is (m, n) and θ is (n,). y is (m,), and holds 0 or 1.

Examples:
    >>> print(jl.perceptron.hypothesis([1.0, -1.0], [[3.0, 2.0], [2.0, 3.0]]))
    [1. 0.]
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .model import Model, document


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
document(perceptron, __doc__)


def J_p(theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The perceptron criterion Σ wᵢ (hᵢ − yᵢ) θᵀxᵢ: the total margin of the mistakes.

    Args:
        theta: The coefficients, (n,).
        X: The design matrix, (m, n). `add_intercept` gives it a column of ones.
        y: Labels of 0 and 1, (m,).
        weights: Row weights, (m,). By default each is 1.

    Examples:
        >>> print(jl.J_p([1.0], [[2.0], [3.0]], [0, 1]))  # The first row is wrong, by a margin of 2.
        2.0
    """
    return perceptron.cost(theta, X, y, weights)
