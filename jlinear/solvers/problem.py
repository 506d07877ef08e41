"""A fit in the solvers' coordinates, and the sums over rows that it needs."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Source, Totals
from ..models import chain_rule
from ..models.chain_rule import weigh
from ..models.model import Model
from ..models.priors import Prior
from .frame import Frame
from .newton import Attempt

# A design with no more entries than this is solved to the last digit, since that takes no time.
_SMALL = 2**14


class Expansion(NamedTuple):
    """The cost to second order about a point, without the prior. Negative curvature is made positive."""

    cost: Array
    gradient: Array
    hessian: Array  # in the basis that was asked for
    squares: Array  # the Hessian's diagonal without that basis
    weight: Array  # Σ w · curvature
    concave: Array  # how much of that was added to make it positive


@dataclasses.dataclass(frozen=True)
class Problem:
    source: Source
    model: Model
    frame: Frame
    prior: Prior

    @property
    def small(self) -> bool:
        return self.source.count * len(self.prior.mean) <= _SMALL

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.frame.scale.dtype).eps)

    def expand(self, point: Array | None, basis: Array | None = None) -> Expansion:
        """With no point, expand each row's loss about the model's guess, which makes it least squares."""
        return self.source.total(_expansion, self.model, self.frame, point, basis).sums

    def hessian(self, point: Array, basis: Array) -> Array:
        """Bᵀ H B for the true Hessian of the cost, whatever its sign."""
        return self.source.total(_hessian, self.model, self.frame, point, basis).sums

    def slope(self, point: Array) -> Array:
        """The gradient. This is several times cheaper than `expand`."""
        return self.source.total(_slope, self.model, self.frame, point).sums

    def trial(self, point: Array, step: Array) -> Attempt:
        """What a step does to the cost, without the prior."""
        (change, cost), reach = self.source.total(_trial, self.model, self.frame, point, step)
        return Attempt(change, cost, reach)


def _positive(model: Model, z: Array, y: Array) -> tuple[Array, Array]:
    """One row's curvature, made positive, and how much of its diagonal is then false."""
    curvature = jnp.atleast_2d(model.curvature(z, y))
    # By Gershgorin's theorem. For a single z it gives the curvature's absolute value.
    deficit = jnp.max(jnp.abs(curvature).sum(axis=0) - jnp.abs(jnp.diag(curvature)) - jnp.diag(curvature))
    added = jnp.zeros_like(deficit) if model.convex else 2 * jnp.maximum(deficit, 0)
    # A row on a straight part of its loss keeps a trace of curvature, so that the step stays finite.
    trace = jnp.finfo(z.dtype).eps * jnp.minimum(jnp.abs(model.error(z, y)).max(), 1)
    false = added + jnp.where(trace > jnp.diag(curvature).min(), trace, 0)
    curvature += (added + trace) * jnp.eye(len(curvature), dtype=curvature.dtype)
    return jnp.maximum(curvature[0, 0], 0) if model.width is None else curvature, false


def _expansion(rows: Rows, model: Model, frame: Frame, point: Array | None, basis: Array | None) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    if point is None:
        z, (errors, curvatures), concave = None, _about_guess(model, y, w, offset), jnp.zeros((), w.dtype)
    else:
        z = chain_rule.margins(Z, model.shaped(point), offset)
        errors, positive = weigh(model.error, z, y, w), functools.partial(_positive, model)
        curvatures = weigh(lambda *row: positive(*row)[0], z, y, w)
        concave = weigh(lambda *row: positive(*row)[1], z, y, w).sum()
    hessian = chain_rule.hessian(Z, curvatures, basis, positive=True)
    own = curvatures if model.width is None else jnp.diagonal(curvatures).T
    squares = jnp.diagonal(hessian) if basis is None else chain_rule.gradient(Z**2, own)
    cost = jnp.zeros_like(concave) if z is None else weigh(model.loss, z, y, w).sum()
    return Totals(Expansion(cost, chain_rule.gradient(Z, errors), hessian, squares, own.sum(), concave))


def _about_guess(model: Model, y: Array, w: Array, offset: Array | None) -> tuple[Array, Array]:
    """The weighted errors at θ = 0 and the curvatures, if each loss were its parabola about the guess.

    Without a guess, or a curvature there, the curvature is 1, which still shows the design's rank.
    """
    shape = () if model.width is None else (model.width,)

    def guess(y: Array) -> Array:
        return jnp.broadcast_to(jnp.asarray(model.guess(y) if model.guess else 0, y.dtype), shape)

    def curvature(z: Array, y: Array) -> Array:
        one = jnp.eye(model.outputs, dtype=z.dtype).reshape(2 * shape)
        return (
            _positive(model, z, y)[0] + jnp.where(model.curvature(z, y) > 0, 0, one) if model.guess else one
        )

    def error(z: Array, y: Array) -> Array:
        pull = jnp.dot(jnp.asarray(curvature(guess(y), y), z.dtype), z - guess(y), precision="highest")
        return model.error(guess(y), y) + pull if model.guess else 0 * z

    z = jnp.broadcast_to(jnp.zeros_like(y) if offset is None else offset, (*shape, len(y)))
    return weigh(error, z, y, w), weigh(lambda _, y: curvature(guess(y), y), z, y, w)


def _hessian(rows: Rows, model: Model, frame: Frame, point: Array, basis: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z = chain_rule.margins(Z, model.shaped(point), offset)
    return Totals(chain_rule.hessian(Z, weigh(model.curvature, z, y, w), basis))


def _slope(rows: Rows, model: Model, frame: Frame, point: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z = chain_rule.margins(Z, model.shaped(point), offset)
    return Totals(chain_rule.gradient(Z, weigh(model.error, z, y, w)))


def _trial(rows: Rows, model: Model, frame: Frame, point: Array, step: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z, move = chain_rule.margins(Z, model.shaped(point), offset), chain_rule.margins(Z, model.shaped(step))
    # A huge z has rounding to match, so its move counts less.
    reach = jnp.abs(move) / (frame.unit + jnp.abs(z) / 100)
    eps = jnp.finfo(z.dtype).eps

    def change(row: Array, y: Array) -> Array:
        """Where the difference of two losses is lost in their rounding, the trapezium rule gives it."""
        z, move, reach = row
        before, after = model.loss(z, y), model.loss(z + move, y)
        slope = jnp.sum((model.error(z, y) + model.error(z + move, y)) * move) / 2
        rounding = eps**0.5 * jnp.abs(before)
        lost = (jnp.maximum(jnp.abs(after - before), jnp.abs(slope)) < rounding) | (reach.max() < eps**0.33)
        return jnp.where(lost, slope, after - before)

    changes = weigh(change, jnp.stack([z, move, reach]), y, w)
    return Totals((changes.sum(), weigh(model.loss, z + move, y, w).sum()), reach.max())
