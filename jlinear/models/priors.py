"""Priors on θ, as penalties that MAP estimation adds to the cost."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import small
from .._core.checks import as_array, is_concrete
from .._core.compiled import jit
from .._core.kernels import times
from .._core.precision import matmul, working_dtype


class Prior(NamedTuple):
    """The penalty ½ (θ − mean)ᵀ precision (θ − mean) + Σ l1 |θ − mean|, which is minus the log prior.

    It has an entry for each column of X, and is added to the summed cost. Zeros leave a coefficient free.

    Attributes:
        precision: The Gaussian part (ridge): a number, one for each coefficient, or a positive
            semi-definite matrix.
        mean: A number, or one for each coefficient.
        l1: The Laplace part (lasso): a number, or one for each coefficient. With both it is the elastic net.
    """

    precision: Any = 0.0
    mean: Any = 0.0
    l1: Any = None

    def cost(self, theta: ArrayLike) -> Array:
        """The penalty at θ."""
        prior, theta = self._at(theta)
        away = theta - prior.mean
        gaussian = matmul(away, matmul(prior.precision, away)) / 2
        return gaussian if prior.l1 is None else gaussian + matmul(prior.l1, jnp.abs(away))

    def gaussian_gradient(self, theta: ArrayLike) -> Array:
        """The gradient of the Gaussian part."""
        prior, theta = self._at(theta)
        return prior.pull(theta)

    def pull(self, theta: Array) -> Array:
        """The same for an expanded prior."""
        return times(self.precision, theta - self.mean)

    def change(self, theta: Array, step: Array) -> Array:
        """How a step changes an expanded prior's penalty, without the rounding of a difference."""
        away = theta - self.mean
        gaussian = jnp.sum(step * self.pull(theta + step / 2))
        if self.l1 is None:
            return gaussian
        crosses = jnp.sign(away + step) != jnp.sign(away)
        growth = jnp.where(crosses, jnp.abs(away + step) - jnp.abs(away), jnp.sign(away) * step)
        return gaussian + matmul(self.l1, growth)

    def expand(self, n: int, dtype: np.dtype, intercept: bool = False) -> "Prior":
        """The checked prior with a full precision. Under a trace, a bad one has a NaN precision.

        An `intercept` goes before the n coefficients, and is left free.
        """
        prior, sound = _expand(self._shaped(n), n, np.dtype(dtype), intercept)
        if is_concrete(sound):
            for holds, rule in zip(np.asarray(sound), _RULES, strict=True):
                if not holds:
                    raise ValueError(f"the prior's {rule}")
            if prior.l1 is not None and is_concrete(prior.l1) and not np.any(np.asarray(prior.l1)):
                return prior._replace(l1=None)
        return prior

    def penalised(self) -> Array:
        """Which coefficients an expanded prior bears on."""
        gaussian = small.diagonal(self.precision) != 0
        return gaussian if self.l1 is None else gaussian | (self.l1 != 0)

    def rescaled(self, scale: Array) -> "Prior":
        """An expanded prior as one on θ / scale."""
        l1 = None if self.l1 is None else self.l1 * scale
        return Prior(self.precision * scale[:, None] * scale[None], self.mean / scale, l1)

    def hessian_in(self, basis: Array) -> Array:
        """Bᵀ H B, for the Hessian H of an expanded prior."""
        return matmul(basis.T, matmul(self.precision, basis))

    def _at(self, theta: ArrayLike) -> tuple["Prior", Array]:
        """The prior and θ in one float type. Whole numbers for θ must not round the prior."""
        given = as_array("theta", theta, (1,))
        floating = isinstance(given, jax.Array) and given.dtype in (np.float32, np.float64)
        dtype = given.dtype if floating else working_dtype(given)
        return self._broadcast(len(given), dtype), jnp.asarray(given, dtype)

    def _shaped(self, n: int) -> "Prior":
        def shaped(name: str, value: Any, axes: tuple[int, ...]) -> Any:
            array = as_array(f"the prior's {name}", value, axes)
            if any(size != n for size in array.shape):
                raise ValueError(
                    f"the prior's {name} has shape {array.shape}, but there are {n} coefficients"
                )
            return array

        l1 = None if self.l1 is None else shaped("l1", self.l1, (0, 1))
        return Prior(shaped("precision", self.precision, (0, 1, 2)), shaped("mean", self.mean, (0, 1)), l1)

    def _broadcast(self, n: int, dtype: np.dtype) -> "Prior":
        def vector(value: Any) -> Array:
            return jnp.broadcast_to(jnp.asarray(value, dtype), (n,))

        precision, mean, l1 = self._shaped(n)
        precision = jnp.asarray(precision, dtype) if precision.ndim == 2 else jnp.diag(vector(precision))
        return Prior((precision + precision.T) / 2, vector(mean), None if l1 is None else vector(l1))


class NoPrior(Prior):
    """An expanded prior that is known to hold only zeros, so that no code is compiled for it."""

    __slots__ = ()

    def pull(self, theta: Array) -> Array:
        return jnp.zeros_like(theta)

    def change(self, theta: Array, step: Array) -> Array:
        return jnp.zeros((), theta.dtype)

    def penalised(self) -> Array:
        return jnp.zeros(self.mean.shape, bool)

    def rescaled(self, scale: Array) -> Prior:
        return self

    def hessian_in(self, basis: Array) -> Array:
        return jnp.zeros_like(basis)


_RULES = (
    "precision must be finite, symmetric and positive semi-definite, so no strength may be negative",
    "mean must be finite",
    "l1 must be finite and not negative",
)


@jit(static_argnums=(1, 2, 3))
def _expand(given: Prior, n: int, dtype: np.dtype, intercept: bool) -> tuple[Prior, Array]:
    prior = jax.tree.map(lambda part: jnp.pad(part, (int(intercept), 0)), given._broadcast(n, dtype))
    precision, mean, l1 = jax.lax.stop_gradient(prior)
    definite = jnp.isfinite(precision).all() & (jnp.diagonal(precision) >= 0).all()
    if given.precision.ndim == 2:
        definite &= _is_semi_definite(jax.lax.stop_gradient(given.precision).astype(dtype))
    l1_sound = True if l1 is None else (jnp.isfinite(l1) & (l1 >= 0)).all()
    sound = jnp.array([definite, jnp.isfinite(mean).all(), l1_sound])
    return prior._replace(precision=jnp.where(sound.all(), prior.precision, jnp.nan)), sound


def _is_semi_definite(matrix: Array) -> Array:
    """Symmetric with no negative eigenvalue, up to rounding, whatever the units of the coefficients."""
    info, size = jnp.finfo(matrix.dtype), jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    unit = matrix / jnp.maximum(jnp.outer(size, size), info.tiny)
    symmetric = (jnp.abs(unit - unit.T) <= float(info.eps) ** 0.4).all()
    return symmetric & (jnp.linalg.eigvalsh(unit)[0] >= -16 * len(matrix) * float(info.eps))
