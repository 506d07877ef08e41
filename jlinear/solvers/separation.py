"""Prove that the cost has no finite minimum, as when the classes are separated.

A direction d is a proof if no row's loss ever rises along it, and some row's falls. Newton's steps settle on
such a direction when there is one. Each row is allowed only rounding relative to its own terms, so neither
an outlier nor a large finite effect passes for separation.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Totals
from .._core.compiled import jit
from ..models import chain_rule
from ..models.model import Model
from ..models.priors import Prior
from .frame import Frame
from .problem import Problem


def separating(problem: Problem, point: Array, step: Array) -> Array:
    """A direction in which the cost falls for ever and that the prior leaves free, or zeros."""
    directions = _candidates(point, step, problem.prior)
    return _choose(
        directions, problem.source.total(_verdicts, problem.model, problem.frame, point, directions).sums
    )


@jit
def _candidates(point: Array, step: Array, prior: Prior) -> Array:
    """The step and the point, with their lesser entries removed. The sparsest come first."""
    both = jnp.where(prior.penalised()[None], 0, jnp.stack([step, point]))
    largest = jnp.abs(both).max(axis=1, keepdims=True)
    cuts = (0.2, 1e-3, _slack(point), 0)
    return jnp.concatenate([jnp.where(jnp.abs(both) > cut * largest, both, 0) for cut in cuts])


def _verdicts(rows: Rows, model: Model, frame: Frame, point: Array, directions: Array) -> Totals:
    """For each direction, how many rows it harms and how many it helps."""
    Z, y, weights, offset = frame.enter(rows)
    z = chain_rule.margins(Z, model.shaped(point), offset)

    def of_row(z: Array, y: Array, move: Array, rounding: Array) -> Array:
        moved = (jnp.abs(move) > rounding).any()
        if model.harm is not None:
            return jnp.stack([model.harm(move, y) > rounding.max(), moved])
        changes = _probe(model, z, y, move / jnp.abs(move).max())
        return moved & jnp.stack([(changes > 0).any(), (changes < 0).any()])

    def of_direction(direction: Array) -> Array:
        move = chain_rule.margins(Z, model.shaped(direction))
        rounding = _slack(Z) * chain_rule.margins(jnp.abs(Z), model.shaped(jnp.abs(direction)))
        flags = jax.vmap(of_row, -1, -1)(z, y, move, rounding)
        return jnp.sum(flags & (weights > 0)[None], axis=1, dtype=Z.dtype)

    return Totals(jax.vmap(of_direction)(directions))


def _probe(model: Model, z: Array, y: Array, way: Array) -> Array:
    """How one row's loss changes at ever longer distances, with rounding taken for no change."""
    info, here = jnp.finfo(z.dtype), model.loss(z, y)
    lengths = (1 + jnp.abs(z).max()) * jnp.array([0.1, 3, 1e2, 1e5, float(info.max) ** 0.4], z.dtype)
    changes = jax.vmap(lambda length: model.loss(z + length * way, y) - here)(lengths)
    rounding = 64 * info.eps * jnp.abs(here)
    # A loss may overflow far away, once it has levelled off. Otherwise NaN is the edge of its domain.
    level = jnp.any(
        jnp.minimum(jnp.abs(jnp.diff(changes, prepend=0 * here)), jnp.abs(here + changes)) <= rounding
    )
    return jnp.where(jnp.isnan(changes) & ~level, jnp.inf, jnp.where(jnp.abs(changes) > rounding, changes, 0))


@jit
def _choose(directions: Array, counts: Array) -> Array:
    """The first direction that is a proof, or zeros."""
    harmed, helped = counts.T
    proof = (harmed == 0) & (helped > 0)
    return jnp.where(proof.any(), directions[jnp.argmax(proof)], 0)


def _slack(like: Array) -> float:
    return float(jnp.finfo(like.dtype).eps) ** 0.7
