"""The terms of a local polynomial, in the order 1, then each xⱼ, then each xⱼxₖ with j ≤ k."""

import functools
import itertools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import clipped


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


def monomials(x: Array, degree: int) -> Array:
    """The terms at x, whose first axis is the predictor: (predictors, ...) becomes (terms, ...)."""
    one = jnp.ones_like(x[:1])
    if degree == 0:
        return one
    linear = jnp.concatenate([one, x])
    if degree == 1:
        return linear
    return functools.reduce(jnp.multiply, (linear[column] for column in factors(len(x), degree).T))


def bounded(u: Array, degree: int) -> Array:
    """Offsets whose moments stay finite. A row that is pulled in has no weight, but 0 · ∞ would be NaN."""
    far = float(jnp.finfo(u.dtype).max) ** (1 / (2 * degree + 1))
    return clipped(u, -far, far)


def local_terms(x: Array, centre: Array, unit: Array, degree: int) -> Array:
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


@functools.cache
def _binomials(predictors: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """In (shift + u)ʲ, the term uⁱ comes with `ways[i, j]` times the monomial `lost[i, j]` of the shift."""
    own = exponents(predictors, degree)
    place = {tuple(power): k for k, power in enumerate(own.tolist())}
    ways = np.zeros((len(own), len(own)))
    lost = np.zeros(ways.shape, np.int32)
    for j, power in enumerate(own):
        for i in np.flatnonzero((own <= power).all(axis=1)):
            ways[i, j] = math.prod(map(math.comb, power, own[i]))
            lost[i, j] = place[tuple(power - own[i])]
    return ways, lost


def shift_matrix(shift: Array, degree: int) -> Array:
    """The matrix (terms, terms, ...) that takes the coefficients of p to those of u ↦ p(shift + u)."""
    ways, lost = _binomials(len(shift), degree)
    ways = np.expand_dims(ways.astype(shift.dtype), tuple(range(2, shift.ndim + 1)))
    shifts = monomials(bounded(shift, degree), degree)
    if degree == 1:  # Only the first row depends on the shift, which spares a gather.
        return jnp.where(np.expand_dims(lost > 0, tuple(range(2, ways.ndim))), shifts[None], ways)
    return ways * shifts[lost]


def recentre(coefficients: Array, shift: Array, degree: int) -> Array:
    """That product without the matrix, for coefficients (terms, ...) and a shift with as many axes."""
    ways, lost = _binomials(len(shift), degree)
    shifts = monomials(shift, degree)
    # The terms of the highest degree stay as they are.
    if degree:
        changed = count_terms(len(shift), degree - 1)
    else:
        changed = 0
    moved = []
    for i in range(changed):
        (j,) = np.nonzero(ways[i])
        each = np.expand_dims(ways[i, j].astype(shift.dtype), tuple(range(1, shift.ndim)))
        moved.append(jnp.sum(each * shifts[lost[i, j]] * coefficients[j], axis=0, keepdims=True))
    return jnp.concatenate([*moved, coefficients[changed:]])
