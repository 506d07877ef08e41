"""A fit that is known by products: its penalty, and its cost to second order about a point."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.blocks import Rows
from ..._core.compiled import jit
from ..._core.flow import fetched
from ..._core.precision import namespace, product
from ..._core.types import Numbers
from ...models.chain_rule import map_curvatures, weigh
from ...models.model import Model
from ...models.priors import Prior
from ..quadratic import Quadratic, dot
from .design import DesignOperator


class Derivatives(NamedTuple):
    """Those of each row's weighted loss in z, and some totals."""

    z: Numbers
    errors: Numbers
    curvatures: Numbers  # made positive; for a vector z, the diagonal
    concave: Numbers  # whether any had to be made so
    cost: Numbers
    excess: Numbers  # the cost above the least that each row could have
    working: Numbers  # Σ error² / curvature, which is twice the cost of least squares
    magnitude: Numbers  # of the terms of the gradient, squared, in the units of the cost


class ProductProblem(NamedTuple):
    model: Model
    design: DesignOperator
    targets: Rows  # with weights, and no X
    prior: Prior  # with an entry for each coefficient of the flat point

    def margins(self, point: Numbers) -> Numbers:
        z = self.design.times(point)
        if self.targets.offset is None:
            return z
        return z + self.targets.offset

    def derivatives(self, point: Numbers) -> Derivatives:
        return fetched(_row_derivatives(self.model, self.margins(point), self.targets))

    def precision_times(self, vector: Numbers) -> Numbers:
        """The Hessian of the prior's Gaussian part times a vector."""
        if self.model.width is not None:
            coupling = self.model.coupling().astype(vector.dtype)
            vector = product(coupling, self.design.by_output(vector)).ravel()
        return self.prior.precision * vector

    def pull(self, point: Numbers) -> Numbers:
        """The gradient of the prior's Gaussian part."""
        return self.precision_times(point - self.prior.mean)

    def penalty_change(self, point: Numbers, step: Numbers) -> Numbers:
        change = dot(step, self.pull(point + step / 2))
        if self.prior.l1 is None:
            return change
        return change + self.prior.corners().change(point, step)

    def quadratic(self, at: Derivatives, true: bool = False) -> Quadratic:
        """The Hessian of cost plus prior. Unless it is to be `true`, negative curvature is made positive."""
        xp = namespace(at)

        def times(vector: Numbers) -> Numbers:
            move = self.design.times(vector)
            if self.model.width is None and not true:
                bend = at.curvatures * move
            else:
                bend = fetched(_error_change(self.model, at.z, move, self.targets))
            return self.design.transposed(bend) + self.precision_times(vector)

        diagonal = self.design.diagonal(at.curvatures) + self.prior.precision
        # A column of zeros has no curvature, but its coefficient must still go to its corner.
        return Quadratic(times, 1 / xp.where(diagonal > 0, diagonal, 1))

    def only(self, columns: np.ndarray) -> tuple["ProductProblem", np.ndarray]:
        """A concrete problem with only the columns that are marked, and which coefficients those are."""
        kept = self.design.each_coefficient(columns, True)
        prior = jax.tree.map(lambda part: part[kept], self.prior)
        return self._replace(design=self.design.only(np.flatnonzero(columns)), prior=prior), kept

    def intercepts(self) -> Numbers:
        """Which coefficients are intercepts."""
        return self.design.each_coefficient(np.zeros(self.design.X.shape[1], bool), True)


@jit
def _row_derivatives(model: Model, z: Array, targets: Rows) -> Derivatives:
    y = targets.y
    w = targets.weights
    errors = weigh(model.error, z, y, w)
    given = _own_curvatures(model, z, y, w)
    # A row on a straight part of its loss keeps a trace of curvature, so that the step stays finite.
    trace = jnp.finfo(w.dtype).eps * jnp.minimum(jnp.abs(errors), jnp.broadcast_to(w, z.shape))
    curvatures = jnp.abs(given) + trace

    cost = weigh(model.loss, z, y, w).sum()
    excess = cost
    if (saturated := model.saturated) is not None:
        excess -= weigh(lambda _, y: saturated(y), z, y, w).sum()
    working = jnp.sum(errors**2 / jnp.where(curvatures > 0, curvatures, 1))
    terms = jnp.sum(jnp.abs(errors) + curvatures * jnp.abs(z))
    # On a straight loss the curvature says nothing of how large z may be, and the cost does.
    magnitude = jnp.minimum(terms**2 / curvatures.sum(), 2 * jnp.abs(cost) + jnp.sum(curvatures * z**2))
    return Derivatives(z, errors, curvatures, (given < 0).any(), cost, jnp.abs(excess), working, magnitude)


def _own_curvatures(model: Model, z: Array, y: Array, w: Array) -> Array:
    if model.width is None:
        return weigh(model.curvature, z, y, w)
    return map_curvatures(jnp.diagonal, model.curvature, z, y, w).T


@jit
def _error_change(model: Model, z: Array, move: Array, targets: Rows) -> Array:
    """Each row's curvature times its move, without the curvature's matrix."""
    errors = functools.partial(weigh, model.error, y=targets.y, weights=targets.weights)
    return jax.jvp(errors, (z,), (move,))[1]
