"""What each row adds to a fit: its score, which is its gradient, and its share of the Hessian.

Both are taken in the basis of the fit's `factor`, in which the whole Hessian is I. So no unit or origin of a
column matters, and a covariance in that basis is `factor @ meat @ factor.T` in θ's.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import ArraySource, Rows, Totals
from .._core.precision import matmul
from ..models import chain_rule
from ..models.chain_rule import weigh, with_intercept
from ..models.model import Model
from ..models.quantile import Quantile
from ..solvers.optimum import Fit
from ..solvers.problem import holds_curvatures
from .quantiles import stand_in


class Scores(NamedTuple):
    """A fit's rows. It lives within one traced program, where only what is read gets computed."""

    model: Model
    fit: Fit
    rows: Rows
    stand_in: tuple[Model, Array] | None = None  # the model and the y that give a quantile's derivatives

    @classmethod
    def of(cls, model: Model, fit: Fit, rows: Rows) -> "Scores":
        scores = cls(model, fit, rows)
        if not isinstance(model, Quantile):
            return scores
        return scores._replace(stand_in=stand_in(model, fit.theta, rows._replace(weights=scores.weights)))

    @property
    def X(self) -> Array:
        return with_intercept(self.rows.X, len(self.fit.theta))

    @property
    def weights(self) -> Array:
        if self.rows.weights is None:
            return jnp.ones_like(self.rows.y)
        return self.rows.weights

    @property
    def used(self) -> Array:
        """How many rows have weight."""
        return jnp.sign(self.weights).sum()

    @property
    def rank(self) -> Array:
        return jnp.sum(~self.fit.aliased, dtype=self.fit.theta.dtype)

    @property
    def z(self) -> Array:
        """Shape (outputs, rows)."""
        return jnp.atleast_2d(self._margins)

    @property
    def losses(self) -> Array:
        return weigh(self.model.loss, self._margins, self.rows.y, self.weights)

    @property
    def errors(self) -> Array:
        """Each row's weight times ∂loss/∂z, with shape (outputs, rows)."""
        model, y = self._differentiated
        return jnp.atleast_2d(weigh(model.error, self._margins, y, self.weights))

    @property
    def curvatures(self) -> Array:
        """Each row's weight times ∂²loss/∂z², with shape (outputs, outputs, rows)."""
        model, y = self._differentiated
        found = weigh(model.curvature, self._margins, y, self.weights)
        return found.reshape(self.model.outputs, self.model.outputs, -1)

    @property
    def whitened(self) -> Array:
        """∂z/∂θ in the factor's basis, with shape (outputs, rows, basis)."""
        return jnp.stack([matmul(self.X, part) for part in jnp.split(self.fit.factor, self.model.outputs)])

    @property
    def bent(self) -> Array:
        """The curvatures times `whitened`. A row's Hessian is `whitened.T @ bent`."""
        return jnp.sum(self.curvatures[..., None] * self.whitened[None], axis=1)

    @property
    def own_curvatures(self) -> Array:
        """The diagonal of `curvatures`, with shape (outputs, rows), from few matrices at a time."""
        if self.model.width is None:
            return self.curvatures[0]
        return self._map_curvatures(jnp.diagonal).T

    def bend(self, moves: Array) -> Array:
        """Each row's curvatures times its move of z. Both have shape (outputs, rows)."""
        if self.model.width is None:
            return self.curvatures[0] * moves
        return self._map_curvatures(matmul, moves.T).T

    def moves(self, directions: Array) -> Array:
        """How each row's z moves along its own direction in the basis, with shape (outputs, rows)."""
        if self.model.width is None:
            return jnp.sum(self.whitened * directions[None], axis=2)
        thetas = matmul(directions, self.fit.factor.T).reshape(len(directions), self.model.width, -1)
        return jnp.sum(thetas * self.X[:, None], axis=2).T

    def in_basis(self, slopes: Array) -> Array:
        """Each row's derivative in the basis, with shape (rows, basis), from that in its z."""
        if self.model.width is None:
            return slopes.T * self.whitened[0]
        return matmul(jax.lax.collapse(slopes.T[:, :, None] * self.X[:, None], 1), self.fit.factor)

    @property
    def gradients(self) -> Array:
        """The scores, with shape (rows, basis)."""
        return self.in_basis(self.errors)

    @property
    def leverages(self) -> Array:
        """The diagonal of the hat matrix. Where z is a vector, the mean of each row's block's diagonal."""
        k = self.model.width
        if k is None:
            return jnp.sum(self.whitened * self.bent, axis=(0, 2))
        Q, basis = chain_rule.orthonormal_columns(self.X, self.fit.factor)
        n = Q.shape[1]
        covariance = matmul(basis, basis.T).reshape(k, n, k, n).swapaxes(1, 2).reshape(k * k, n * n)

        def leverage(curvatures: Array, q: Array) -> Array:
            return matmul(q, matmul(matmul(curvatures.ravel(), covariance).reshape(n, n), q)) / k

        return self._map_curvatures(leverage, Q, size=max(k, n))

    def total(self, of_squares: Array | None = None, of_hessians: Array | None = None) -> Array:
        """Σ aᵢ sᵢ sᵢᵀ + bᵢ Hᵢ over the rows' scores sᵢ and Hessians Hᵢ, given the aᵢ, the bᵢ or both."""
        model, y = self._differentiated
        rows = Rows(self.rows.X, (self._margins.T, y.T, self.weights, of_squares, of_hessians))
        return ArraySource(rows, len(rows.X)).total(_outer_products, model, self.fit.factor).sums

    @property
    def _differentiated(self) -> tuple[Model, Array]:
        return self.stand_in or (self.model, self.rows.y)

    @property
    def _margins(self) -> Array:
        return chain_rule.margins(self.X, self.fit.theta, self.rows.offset)

    def _map_curvatures(self, function: Callable[..., Array], *others: Array, size: int = 0) -> Array:
        model, y = self._differentiated
        each = self._margins, y.T, self.weights
        return chain_rule.map_curvatures(function, model.curvature, *each, *others, size=size)


@holds_curvatures
def _outer_products(block: Rows, model: Model, factor: Array) -> Totals:
    """The block's y holds each row's z, y, weight, a and b."""
    z, y, w, of_squares, of_hessians = block.y
    k = model.outputs
    coefficients = jnp.zeros((k, k, len(y)), factor.dtype)
    if of_squares is not None:
        errors = weigh(model.error, z.T, y.T, w).reshape(k, -1)
        coefficients += errors[None] * errors[:, None] * of_squares[None, None]
    if of_hessians is not None:
        coefficients += weigh(model.curvature, z.T, y.T, w).reshape(k, k, -1) * of_hessians[None, None]
    coefficients *= block.weights[None, None]
    if k == 1:
        coefficients = coefficients[0, 0]
    return Totals(chain_rule.hessian(with_intercept(block.X, len(factor) // k), coefficients, factor))


def is_spare(left: Array) -> Array:
    """Whether 1 − leverage is more than rounding. If not, the fit leaves no residual there."""
    return left > jnp.finfo(left.dtype).eps ** 0.6


def root_of_meat(meat: Array) -> Array:
    """A square root. The meat is near a multiple of I, and a trace of I lets a singular one be factored."""
    info = jnp.finfo(meat.dtype)
    trace = info.eps * jnp.trace(meat) + info.tiny**0.5
    return jnp.linalg.cholesky(meat + trace * jnp.eye(len(meat), dtype=meat.dtype))


def root_of_sums(sums: Array) -> Array:
    """A square root of `sums.T @ sums`. QR keeps the rank that few sums leave, for a joint test to see."""
    info = jnp.finfo(sums.dtype)
    trace = info.eps * jax.lax.stop_gradient(jnp.abs(sums).max()) + info.tiny**0.5
    padded = jnp.vstack([sums, trace * jnp.eye(sums.shape[1], dtype=sums.dtype)])
    return jnp.linalg.qr(padded, mode="r").T
