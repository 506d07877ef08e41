"""Chebyshev interpolation on [0, 1], on which both fast methods rest.

Where a kernel is close to a polynomial over a box, it sees the box's rows only through a few sums.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def nodes(n: int) -> np.ndarray:
    """The n interpolation points."""
    return (np.polynomial.chebyshev.chebpts1(n) + 1) / 2


@functools.cache
def to_series(n: int) -> np.ndarray:
    """The matrix that turns values at the nodes into the coefficients of T₀ … Tₙ₋₁."""
    return np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * nodes(n) - 1, n - 1))


def polynomials(position: Array, n: int) -> Array:
    """T₀ … Tₙ₋₁ at each position, along a new leading axis."""
    t = 2 * position - 1

    def step(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * t * pair[1] - pair[0]), pair[0]

    return jax.lax.scan(step, (jnp.ones_like(t), t), length=n)[1]


def equivalent_points(position: np.ndarray, values: np.ndarray, n: int) -> np.ndarray:
    """Signed values at the nodes, (boxes, n, c), that no polynomial below degree n can tell from the rows'.

    `position` is (boxes, rows) and `values` is (boxes, rows, c).
    """
    series = np.polynomial.chebyshev.chebvander(2 * position - 1, n - 1)
    return np.einsum("kn,bkc->bnc", to_series(n), series.transpose(0, 2, 1) @ values, optimize=True)
