"""What each row adds to a fit: its score, which is its gradient, and its share of the Hessian.

Both are taken in the basis of the fit's `factor`, in which the whole Hessian is I. So no unit or origin of a
column matters, and a covariance in that basis is `factor @ meat @ factor.T` in θ's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Table, Totals
from .._core.precision import matmul
from ..models import chain_rule
from ..models.chain_rule import weigh, with_intercept
from ..models.model import Model
from ..solvers.optimum import Fit


class Scores(NamedTuple):
    """A fit's rows. It lives within one traced program, where only what is read gets computed."""

    model: Model
    fit: Fit
    rows: Rows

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
        return jnp.atleast_2d(weigh(self.model.error, self._margins, self.rows.y, self.weights))

    @property
    def curvatures(self) -> Array:
        """Each row's weight times ∂²loss/∂z², with shape (outputs, outputs, rows)."""
        found = weigh(self.model.curvature, self._margins, self.rows.y, self.weights)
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
    def gradients(self) -> Array:
        """The scores, with shape (rows, basis)."""
        return jnp.sum(self.errors[..., None] * self.whitened, axis=0)

    @property
    def leverages(self) -> Array:
        """The diagonal of the hat matrix. Where z is a vector, the mean of each row's block's diagonal."""
        return jnp.sum(self.whitened * self.bent, axis=(0, 2)) / self.model.outputs

    def total(self, of_squares: Array | None = None, of_hessians: Array | None = None) -> Array:
        """Σ aᵢ sᵢ sᵢᵀ + bᵢ Hᵢ over the rows' scores sᵢ and Hessians Hᵢ, given the aᵢ, the bᵢ or both."""
        parts = []
        if of_squares is not None:
            parts.append(self.errors[None] * self.errors[:, None] * of_squares[None, None])
        if of_hessians is not None:
            parts.append(self.curvatures * of_hessians[None, None])
        rows = Rows(self.rows.X, jnp.moveaxis(sum(parts[1:], parts[0]), -1, 0))
        return Table(rows, len(rows.X)).total(_outer_products, self.fit.factor).sums

    @property
    def _margins(self) -> Array:
        return chain_rule.margins(self.X, self.fit.theta, self.rows.offset)


def _outer_products(block: Rows, factor: Array) -> Totals:
    """The block's y holds a matrix of coefficients for each row."""
    outputs = block.y.shape[-1]
    X = with_intercept(block.X, len(factor) // outputs)
    coefficients = jnp.moveaxis(block.y, 0, -1) * block.weights[None, None]
    if outputs == 1:
        coefficients = coefficients[0, 0]
    return Totals(chain_rule.hessian(X, coefficients, factor))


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
