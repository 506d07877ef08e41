"""Chebyshev interpolation on [0, 1], on which both fast methods rest.

Where a kernel is close to a polynomial over a box, it sees the box's rows only through a few sums.
"""

import functools

import numpy as np


def nodes(n: int) -> np.ndarray:
    """The n interpolation points."""
    return (np.polynomial.chebyshev.chebpts1(n) + 1) / 2


@functools.cache
def to_series(n: int) -> np.ndarray:
    """The matrix that turns values at the nodes into the coefficients of T₀ … Tₙ₋₁."""
    return np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * nodes(n) - 1, n - 1))


@functools.cache
def to_powers(n: int) -> np.ndarray:
    """The matrix that turns coefficients of T₀ … Tₙ₋₁ into those of 1, t, t², …, for t = 2 · position − 1.

    Powers are quicker to evaluate, and as accurate where the series falls off fast.
    """
    return np.column_stack([np.pad(np.polynomial.chebyshev.cheb2poly(t), (0, n))[:n] for t in np.eye(n)])


def equivalent_points(position: np.ndarray, values: np.ndarray, n: int) -> np.ndarray:
    """Signed values at the nodes, (boxes, n, c), that no polynomial below degree n can tell from the rows'.

    `position` is (boxes, rows) and `values` is (boxes, rows, c).
    """
    series = np.polynomial.chebyshev.chebvander(2 * position - 1, n - 1)
    return np.einsum("kn,bkc->bnc", to_series(n), series.transpose(0, 2, 1) @ values, optimize=True)
