"""Sums and products in twice the working precision, as an unevaluated sum of two floats."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Twofold(NamedTuple):
    """The number high + low, where low holds what rounding took from high."""

    high: Array
    low: Array

    def rounded(self) -> Array:
        return self.high + self.low


def lift(a: Array | Twofold) -> Twofold:
    if isinstance(a, Twofold):
        return a
    return Twofold(a, jnp.zeros_like(a))


def add(a: Array | Twofold, b: Array | Twofold) -> Twofold:
    """a + b, by Knuth's two-sum."""
    a = lift(a)
    b = lift(b)
    high = a.high + b.high
    from_b = high - a.high
    lost = (a.high - (high - from_b)) + (b.high - from_b)
    return Twofold(high, lost + (a.low + b.low))


def multiply(a: Array, b: Array | Twofold) -> Twofold:
    """a · b, by Dekker's method. Products of halves are exact, so fused multiply-adds change nothing."""
    b = lift(b)
    a1, a2 = _halves(a)
    b1, b2 = _halves(b.high)
    high, low = add(a1 * b1, a1 * b2 + a2 * b1)
    return Twofold(high, low + (a2 * b2 + a * b.low))


def total(a: Twofold, axis: int) -> Twofold:
    """The sum along an axis."""
    zero = jnp.zeros((), a.high.dtype)
    return jax.lax.reduce(a, Twofold(zero, zero), add, (axis,))


def dot(matrix: Array, vector: Array | Twofold, axis: int) -> Twofold:
    """The product of a matrix and a vector, summed along the matrix's `axis`."""
    return total(multiply(matrix, jax.tree.map(lambda v: jnp.expand_dims(v, 1 - axis), vector)), axis)


def _halves(a: Array) -> tuple[Array, Array]:
    info = jnp.finfo(a.dtype)
    head = jax.lax.reduce_precision(a, info.nexp, (info.nmant - 1) // 2)
    return head, a - head
