"""The degrees of freedom of a sandwich, which are few where a few rows or clusters decide an estimate.

The variance is matched to a χ² as by Bell and McCaffrey (2002), "Bias reduction in standard errors for linear
regression with multi-stage samples". Several quantities at once are matched to a Wishart matrix, as by
Pustejovsky and Tipton (2018), "Small-sample methods for cluster-robust variance estimation".

A unit is a row or a cluster, and A is its share of the Hessian in the basis in which the whole is I. The
heaviest units are kept, so that any function of θ can get its own degrees of freedom later. For the others
there is one matrix, which gives a bound on the safe side.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.precision import matmul

# The kept units take about this many numbers at most, unless that would leave fewer than `_FEWEST`.
_ENTRIES = 2**22
_FEWEST = 8
# A quantity has no standard error if this much of its variance comes from noise that leaves no residual.
_MOST_UNSEEN = 0.05


class Influence(NamedTuple):
    """How the units share the information about θ."""

    basis: Array  # takes a gradient to the basis in which the shares add up to I
    shares: Array  # (units, rank, basis): each kept unit's eigenvectors of A, times √λ
    inflation: Array  # (units, rank): 1 / √(1 − λ)
    rest: Array  # Σ λ A over the other units, where λ is each one's largest eigenvalue
    unseen: Array  # projects on the directions that one cluster determines alone
    most: Array | float = math.inf  # how many quantities can be tested at once


def room(units: int, most: int, size: int) -> int:
    """How many units to keep, for a basis of this size."""
    return min(units, most, max(_FEWEST, _ENTRIES // size**2))


def evenly(size: int, df: Array) -> Influence:
    """The influence that gives every quantity these degrees of freedom."""
    eye = jnp.eye(size, dtype=df.dtype)
    zeros = jnp.zeros_like(eye)
    return Influence(eye, zeros[None], zeros[:1], eye / df, zeros, jnp.array(math.inf, df.dtype))


def of_each(influence: Influence, jacobian: Array) -> Array:
    """The degrees of freedom of each quantity, from its gradient in θ on the last axis."""
    influence, jacobian = jax.lax.stop_gradient((influence, jacobian))
    directions = matmul(jacobian, influence.basis).reshape(-1, influence.basis.shape[1])
    lengths = jnp.linalg.norm(directions, axis=1, keepdims=True)
    directions /= jnp.where(lengths > 0, lengths, 1)
    batch = max(1, _ENTRIES // (len(influence.shares) * directions.shape[1]))

    def one(direction: Array) -> Array:
        return of_several(influence, direction[None], jnp.ones((), direction.dtype))

    if batch >= len(directions):
        found = jax.vmap(one)(directions)
    else:
        found = jax.lax.map(one, directions, batch_size=batch)
    return found.reshape(jacobian.shape[:-1])


def of_several(influence: Influence, directions: Array, count: Array) -> Array:
    """The degrees of freedom of `count` orthonormal directions. Any further rows of `directions` are 0."""
    influence, directions = jax.lax.stop_gradient((influence, directions))
    units, rank, _ = influence.shares.shape
    loads = matmul(influence.shares, directions.T)
    within = _square_of_gram(loads) + jnp.sum(loads**2, axis=(1, 2)) ** 2

    # The units' residuals are correlated, since they come from one fit.
    leaks = matmul(influence.shares.mT, influence.inflation[..., None] * loads).reshape(units, -1)
    between = _square_of_gram(leaks) - jnp.sum(jnp.sum(leaks**2, axis=1) ** 2)

    rest = jnp.sum(matmul(directions, influence.rest) * directions)
    variance = (
        within.sum() + (1 + 1 / count) * jnp.maximum(between, 0) + (1 + jnp.minimum(count, rank)) * rest
    )
    df = jnp.maximum(count * (count + 1) / variance, count)
    unseen = jnp.sum(matmul(directions, influence.unseen) * directions)
    return jnp.where((unseen > _MOST_UNSEEN) | (count > influence.most), jnp.nan, df)


def _square_of_gram(matrix: Array) -> Array:
    """The sum of the squares of M Mᵀ. That of Mᵀ M is the same, so the smaller is formed."""
    if matrix.shape[-2] > matrix.shape[-1]:
        matrix = matrix.mT
    return jnp.sum(matmul(matrix, matrix.mT) ** 2, axis=(-2, -1))
