"""Prove that the classes are separated, so that the likelihood has no finite maximum.

A direction d is a proof if it moves no row's z away from its label, and some row's towards it. Newton's
steps settle on such a direction when there is one. Each row is allowed only rounding relative to its own
terms, so neither an outlier nor a large finite effect passes for separation.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Totals
from .._core.precision import matmul
from ..models.priors import Prior
from .frame import Frame
from .problem import Problem


def separating(problem: Problem, point: Array, step: Array) -> Array:
    """A direction that separates the classes and that the prior leaves free, or zeros."""
    directions = _free_candidates(point, step, problem.prior)
    return choose(directions, problem.source.total(_block_verdicts, problem.frame, directions).sums)


def candidates(point: Array, step: Array) -> Array:
    """The step and the point as columns, with their lesser entries removed. The sparsest come first."""
    both = jnp.stack([step, point], axis=1)
    largest = jnp.abs(both).max(axis=0, keepdims=True)
    cuts = (0.2, 1e-3, _slack(point), 0)
    return jnp.concatenate([jnp.where(jnp.abs(both) > cut * largest, both, 0) for cut in cuts], axis=1)


def verdicts(Z: Array, y: Array, weights: Array, directions: Array) -> tuple[Array, Array]:
    """For each direction, how many rows it harms and how many it helps."""
    change = matmul(Z, directions)
    rounding = _slack(Z) * matmul(jnp.abs(Z), jnp.abs(directions))
    up, down = change > rounding, change < -rounding
    harmed = (up & (y < 1)[:, None]) | (down & (y > 0)[:, None])
    used = (weights > 0)[:, None]
    return jnp.sum(used & harmed, axis=0, dtype=Z.dtype), jnp.sum(used & (up | down), axis=0, dtype=Z.dtype)


@jax.jit
def choose(directions: Array, counts: tuple[Array, Array]) -> Array:
    """The first direction that is a proof, or zeros."""
    harmed, helped = counts
    proof = (harmed == 0) & (helped > 0)
    return jnp.where(proof.any(), directions[:, jnp.argmax(proof)], 0)


def _slack(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps) ** 0.7


@jax.jit
def _free_candidates(point: Array, step: Array, prior: Prior) -> Array:
    free = ~prior.penalised()
    return candidates(jnp.where(free, point, 0), jnp.where(free, step, 0))


def _block_verdicts(rows: Rows, frame: Frame, directions: Array) -> Totals:
    Z, y, weights, _ = frame.enter(rows)
    return Totals(verdicts(Z, y, weights, directions))
