"""The equations of a local linear fit, as products that serve all the queries at once.

For one query, let row j of A be √wⱼ (1, xⱼ). The normal equations square the condition number of A, so they
are kept in the augmented form

    z + A θ = f
    Aᵀz − ridge · θ = g          where the intercept has no ridge.

With f = √w y and g = 0, θ is the fit of y. With f = 0 and g = (1, query), the fit of any y is Σ √w z y.
Every array has a first axis h for heads, which are separate problems.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._core import twofold
from ..._core.precision import matmul


class Line(NamedTuple):
    """θ, or another vector with an entry for each term."""

    intercept: Array  # (h, q, 1)
    slopes: Array  # (h, q, d)


class Pair(NamedTuple):
    """The unknowns z and θ, or the right-hand sides f and g."""

    rows: Array  # (h, q, m)
    terms: Line


class Design(NamedTuple):
    """The matrix A and the ridge of each query."""

    rows: Array  # (h, m, d)
    origin: Array  # (h, 1, d) somewhere near them
    root: Array  # (h, q, m) √w, which is 0 for a row that the query does not see
    ridge: Array  # (h, q, 1) or (h, q, d)

    @property
    def x(self) -> Array:
        return self.rows - self.origin

    def times(self, theta: Line) -> Array:
        """A θ."""
        return self.root * (theta.intercept + matmul(theta.slopes, self.x.mT))

    def times_exactly(self, theta: Line) -> Array:
        """A θ with two or more extra digits, for when its terms are far larger than their sum.

        The product of two vectors' leading bits has no rounding (Ozaki, Ogita, Oishi and Rump, 2012).
        """
        x, slip = twofold.add(self.rows, -self.origin)
        x_high = _leading_bits(x)
        high = _leading_bits(theta.slopes)
        exact = matmul(high, x_high.mT)
        rest = matmul(high, (x - x_high + slip).mT) + matmul(theta.slopes - high, x.mT)
        return self.root * ((theta.intercept + exact) + rest)

    def second_side(self, unknowns: Pair) -> Line:
        """Aᵀz − ridge · θ."""
        weighted = self.root * unknowns.rows
        penalty = self.ridge * unknowns.terms.slopes
        return Line(jnp.sum(weighted, axis=2, keepdims=True), matmul(weighted, self.x) - penalty)

    def left_sides(self, unknowns: Pair) -> Pair:
        return Pair(unknowns.rows + self.times(unknowns.terms), self.second_side(unknowns))


class System(NamedTuple):
    """(Σ w (x − x̄)(x − x̄)ᵀ + ridge) · step = residual, for each query. The axes start with (h, q)."""

    root: Array  # √w
    mean: Array  # x̄
    ridge: Array
    residual: Array  # A query whose residual is 0 costs nothing.


def _leading_bits(vectors: Array) -> Array:
    """Each vector on a grid so coarse that an inner product of two of them is exact."""
    finfo = jnp.finfo(vectors.dtype)
    kept = (finfo.nmant - vectors.shape[2].bit_length()) // 2
    largest = jnp.maximum(jnp.max(jnp.abs(vectors), axis=2, keepdims=True), finfo.tiny**0.5)
    spacing = jax.lax.reduce_precision(largest, finfo.nexp, 0) * 2.0**-kept  # a power of two
    return jax.lax.round(vectors / spacing, jax.lax.RoundingMethod.TO_NEAREST_EVEN) * spacing


def dot(a: Array, b: Array) -> Array:
    """The inner product over the last axis, which is kept."""
    return jnp.sum(a * b, axis=-1, keepdims=True)


def shared_origin(x: Array, seen: Array) -> tuple[Array, Array]:
    """A point (h, 1, d) from which to measure the rows, and flags for the queries that see more than one.

    An offset then costs no digits. The point rests only on rows that all of those queries see, or a hidden
    row would change the rounding. It is the nearest to 0 in their box, so one outlier cannot drag it away.
    """
    x = jax.lax.stop_gradient(x)
    seen = seen.astype(x.dtype)  # Sums and products of floats compile far sooner than those of flags.
    sees_several = jnp.sum(seen, axis=2, keepdims=True) > 1
    voters = sees_several.astype(x.dtype)
    is_shared = matmul(voters.mT, seen).mT == jnp.sum(voters, axis=1, keepdims=True)
    low = jnp.min(jnp.where(is_shared, x, jnp.inf), axis=1, keepdims=True)
    high = jnp.max(jnp.where(is_shared, x, -jnp.inf), axis=1, keepdims=True)
    return jnp.where(low <= high, jnp.clip(0, low, high), 0), sees_several
