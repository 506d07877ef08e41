"""A fit in the solvers' coordinates, and the sums over rows that it needs."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Source, Totals
from .._core.precision import matmul
from ..models.model import Model
from ..models.priors import Prior
from .frame import Frame

# A design with no more entries than this is solved to the last digit, since that takes no time.
_SMALL = 2**14


class Expansion(NamedTuple):
    """The cost to second order about a point, without the prior."""

    cost: Array
    gradient: Array
    hessian: Array  # in the basis that was asked for
    squares: Array  # the Hessian's diagonal without that basis
    weight: Array  # Σ w h′


class Solution(NamedTuple):
    """What a solver found."""

    point: Array
    low: Array  # further digits of the point
    cost: Array  # without the prior
    basis: Array  # B with Bᵀ H B = I; a coefficient that is held fixed has a zero row and column
    direction: Array  # along which the classes are separated, else zeros
    steps: Array
    status: Array


@dataclasses.dataclass(frozen=True)
class Problem:
    source: Source
    model: Model
    frame: Frame
    prior: Prior

    @property
    def small(self) -> bool:
        return self.source.count * len(self.frame.scale) <= _SMALL

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.frame.scale.dtype).eps)

    def expand(self, point: Array | None, basis: Array | None = None) -> Expansion:
        """With no point, expand each row's loss about z = 0, which makes a least-squares problem."""
        return self.source.total(_expansion, self.model, self.frame, point, basis).sums

    def slope(self, point: Array) -> tuple[Array, Array]:
        """The gradient, and the cost if it is quadratic. This is several times cheaper than `expand`."""
        return self.source.total(_slope, self.model, self.frame, point).sums

    def trial(self, point: Array, step: Array) -> tuple[Array, Array]:
        """The cost after a step, and the step's reach."""
        return self.source.total(_trial, self.model, self.frame, point, step)


def reach(z: Array, change: Array, unit: Array | float = 1.0) -> Array:
    """The most that a step moves any row's z. A huge z has rounding to match, so its change counts less."""
    return jnp.max(jnp.abs(change) / (unit + jnp.abs(z) / 100))


def _expansion(rows: Rows, model: Model, frame: Frame, point: Array | None, basis: Array | None) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    if point is None:
        z = jnp.zeros_like(w)
        curvature = model.curvature(z)
        error = model.error(z, y) + curvature * offset
    else:
        z = matmul(Z, point) + offset
        error = model.error(z, y)
        # A row that is far on the wrong side keeps a trace of curvature, so that the step stays finite.
        curvature = jnp.maximum(model.curvature(z), jnp.finfo(z.dtype).eps * jnp.minimum(jnp.abs(error), 1))
    weighted = jnp.sqrt(w * curvature)[:, None] * Z
    Q = weighted if basis is None else matmul(weighted, basis)
    hessian = matmul(Q.T, Q)
    squares = jnp.diagonal(hessian) if basis is None else jnp.sum(weighted**2, axis=0)
    cost = jnp.sum(w * model.loss(z, y))
    return Totals(Expansion(cost, matmul(w * error, Z), hessian, squares, jnp.sum(w * curvature)))


def _slope(rows: Rows, model: Model, frame: Frame, point: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z = matmul(Z, point) + offset
    cost = jnp.sum(w * model.loss(z, y)) if model.shape == "quadratic" else None
    return Totals((matmul(w * model.error(z, y), Z), cost))


def _trial(rows: Rows, model: Model, frame: Frame, point: Array, step: Array) -> Totals:
    Z, y, w, offset = frame.enter(rows)
    z, change = matmul(Z, point) + offset, matmul(Z, step)
    return Totals(jnp.sum(w * model.loss(z + change, y)), reach(z, change, frame.unit))
