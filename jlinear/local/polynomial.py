"""The terms of a local polynomial, in the order 1, then each xⱼ, then each xⱼxₖ with j ≤ k."""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import comb

from .._core.precision import Numbers, namespace


def count_terms(predictors: int, degree: int) -> int:
    """How many terms a polynomial of this degree has."""
    return math.comb(predictors + degree, degree)


@functools.cache
def factors(predictors: int, degree: int) -> np.ndarray:
    """Each term's factors, (terms, degree), as positions in (1, x₁, x₂, …)."""
    return np.array(list(itertools.combinations_with_replacement(range(predictors + 1), degree)), np.int32)


def exponents(predictors: int, degree: int) -> np.ndarray:
    """Each term's power of each predictor, (terms, predictors)."""
    return (factors(predictors, degree)[:, :, None] == np.arange(1, predictors + 1)).sum(axis=1)


@functools.cache
def products(predictors: int, degree: int) -> np.ndarray:
    """Where the product of terms i and j stands among the terms of twice the degree."""
    position = {tuple(term): k for k, term in enumerate(factors(predictors, 2 * degree).tolist())}
    terms = factors(predictors, degree).tolist()
    return np.array([[position[tuple(sorted(a + b))] for b in terms] for a in terms], np.int32)


def monomials(x: Numbers, degree: int) -> Numbers:
    """The terms at x, whose first axis is the predictor: (predictors, ...) becomes (terms, ...)."""
    xp = namespace(x)
    one = xp.ones_like(x[:1])
    padded = xp.concatenate([one, x])
    if degree < 2:
        return padded if degree else one
    return functools.reduce(xp.multiply, (padded[column] for column in factors(len(x), degree).T))


def bounded(u: Array, degree: int) -> Array:
    """Offsets whose moments stay finite. A row that is pulled in has no weight, but 0 · ∞ would be NaN."""
    far = jnp.finfo(u.dtype).max ** (1 / (2 * degree + 1))
    return jnp.clip(u, -far, far)


def local_terms(x: Numbers, centre: Array, unit: Array, degree: int) -> Array:
    """The terms of (x − centre) / unit for rows x, as (terms, rows)."""
    return monomials(bounded((x.T - centre[:, None]) / unit[:, None], degree), degree)


def powers(t: Array, count: int, axis: int = 0) -> Array:
    """1, t, t², … along a new axis. Each comes from its exponent's bits, so none waits for the last."""
    t = jnp.expand_dims(t, axis)
    exponent = np.arange(count).reshape([count if a == axis else 1 for a in range(t.ndim)])
    factors = (
        jnp.where(exponent & 2**bit > 0, t**2**bit, 1) for bit in range(max(count - 1, 1).bit_length())
    )
    return functools.reduce(jnp.multiply, factors)


def recentre(coefficients: Numbers, shift: Numbers, degree: int) -> Numbers:
    """The coefficients of u ↦ p(shift + u), from those of p.

    `coefficients` is (terms, ...), and `shift` is (predictors, ...) with as many axes.
    """
    xp, d = namespace(coefficients, shift), len(shift)
    value = xp.sum(monomials(shift, degree) * coefficients, axis=0, keepdims=True)
    if degree < 2:
        return xp.concatenate([value, coefficients[1:]])
    if degree > 2:
        own = exponents(d, degree)
        lost = np.maximum(own[None] - own[:, None], 0)  # what each term loses in becoming each other term
        place = {tuple(power): k for k, power in enumerate(own.tolist())}
        index = np.array([[place[tuple(power)] for power in row] for row in lost.tolist()])
        ways = comb(own[None], own[:, None]).prod(axis=2).astype(shift.dtype)
        ways = np.expand_dims(ways, tuple(range(2, shift.ndim + 1)))
        return xp.sum(ways * monomials(shift, degree)[index] * coefficients[None], axis=1)
    second = coefficients[products(d, 1)[1:, 1:]]
    square = coefficients[np.diagonal(products(d, 1))[1:]]
    slope = coefficients[1 : d + 1] + xp.sum(second * shift[None], axis=1) + square * shift
    return xp.concatenate([value, slope, coefficients[d + 1 :]])
