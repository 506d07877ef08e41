"""Priors on θ, as penalties that MAP estimation adds to the cost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._core import small
from .._core.checks import as_array, is_concrete
from .._core.compiled import jit
from .._core.fusions import times
from .._core.precision import matmul, namespace, working_dtype
from .._core.types import Numbers
from .corners import Corners


class Prior(NamedTuple):
    """The penalty ½ (θ − mean)ᵀ precision (θ − mean) + Σ l1 |θ − mean|, which is minus the log prior.

    It has an entry for each column of X, and is added to the summed cost. Zeros leave a coefficient free.
    For n columns, each field is one number or has the shape (n,). The precision may also be (n, n).

    Attributes:
        precision: The Gaussian part (ridge): a number, one for each coefficient, or a positive
            semi-definite matrix.
        mean: A number, or one for each coefficient.
        l1: The Laplace part (lasso): a number, or one for each coefficient. With both it is the elastic net.
        lower, upper: Bounds on θ, beyond which the penalty is infinite: a number, or one for each
            coefficient. `lower=0.0` keeps the coefficients from being negative.

    Examples:
        >>> print(jl.Prior(2.0, l1=1.0).cost([1.0, -2.0]))
        8.0
    """

    precision: Numbers = 0.0
    mean: Numbers = 0.0
    l1: Numbers = None
    lower: Numbers = None
    upper: Numbers = None

    def cost(self, theta: ArrayLike) -> Array:
        """The penalty at θ."""
        prior, theta = self._at(theta)
        away = theta - prior.mean
        cost = matmul(away, prior.pull(theta)) / 2
        if prior.l1 is not None:
            cost += matmul(prior.l1, jnp.abs(away))
        if prior.lower is not None:
            cost = jnp.where(((theta < prior.lower) | (theta > prior.upper)).any(), jnp.inf, cost)
        return cost

    def gaussian_gradient(self, theta: ArrayLike) -> Array:
        """The gradient of the Gaussian part."""
        prior, theta = self._at(theta)
        return prior.pull(theta)

    def pull(self, theta: Array) -> Array:
        """The same for an expanded prior."""
        if self.precision.ndim == 1:
            return self.precision * (theta - self.mean)
        return times(self.precision, theta - self.mean)

    def change(self, theta: Array, step: Array) -> Array:
        """How a step changes an expanded prior's penalty, without the rounding of a difference."""
        gaussian = jnp.sum(step * self.pull(theta + step / 2))
        if self.l1 is None:
            return gaussian
        return gaussian + self.corners().change(theta, step)

    def expand(self, n: int, dtype: np.dtype, intercept: bool = False, whole: bool = True) -> "Prior":
        """The checked prior, with vectors for numbers. Under a trace, a bad one has a NaN precision.

        An `intercept` goes before the n coefficients, and is left free. The precision is a matrix if it was
        given as one, or is wanted `whole`.
        """
        prior, sound = _expand(self._shaped(n), n, np.dtype(dtype), intercept, whole)
        if is_concrete(sound):
            for holds, rule in zip(np.asarray(sound), _RULES, strict=True):
                if not holds:
                    raise ValueError(f"the prior's {rule}")
            if prior.l1 is not None and is_concrete(prior.l1) and not np.any(np.asarray(prior.l1)):
                return prior._replace(l1=None)
        return prior

    @property
    def has_corners(self) -> bool:
        """Whether there is a Laplace part or a bound."""
        return not (self.l1 is None and self.lower is None and self.upper is None)

    def corners(self) -> Corners:
        """The part of an expanded prior that is not smooth."""
        zeros = namespace(self).zeros_like(self.mean)
        corners = Corners(self.mean, zeros, zeros - np.inf, zeros + np.inf)
        if self.l1 is not None:
            corners = corners._replace(l1=self.l1)
        if self.lower is not None:
            corners = corners._replace(lower=self.lower, upper=self.upper)
        return corners

    def penalised(self) -> Array:
        """Which coefficients an expanded prior's penalty bears on."""
        gaussian = self.precision != 0
        if gaussian.ndim == 2:
            gaussian = small.diagonal(self.precision) != 0
        if self.l1 is None:
            return gaussian
        return gaussian | (self.l1 != 0)

    def bounded(self) -> Array:
        """Which coefficients of an expanded prior have a bound."""
        corners = self.corners()
        return (corners.lower > -np.inf) | (corners.upper < np.inf)

    def stops(self, directions: Array) -> Array:
        """Which entries of each row an expanded prior keeps from growing for ever."""
        stopped = self.penalised()[None]
        if self.lower is None:
            return stopped
        return stopped | jnp.isfinite(jnp.where(directions > 0, self.upper[None], self.lower[None]))

    def stronger(self, strength: Numbers) -> "Prior":
        """An expanded prior with its penalty multiplied. A negative strength makes it a bad one."""
        precision = namespace(self, strength).where(strength >= 0, strength * self.precision, np.nan)
        return self._replace(precision=precision, l1=jax.tree.map(lambda l1: strength * l1, self.l1))

    def rescaled(self, scale: Array) -> "Prior":
        """An expanded prior as one on θ / scale."""
        l1 = jax.tree.map(lambda l1: l1 * scale, self.l1)
        mean, lower, upper = jax.tree.map(lambda place: place / scale, (self.mean, self.lower, self.upper))
        return Prior(self.precision * scale[:, None] * scale[None], mean, l1, lower, upper)

    def hessian_in(self, basis: Array) -> Array:
        """Bᵀ H B, for the Hessian H of an expanded prior."""
        return matmul(basis.T, matmul(self.precision, basis))

    def _at(self, theta: ArrayLike) -> tuple["Prior", Array]:
        """The prior and θ in one float type. Whole numbers for θ must not round the prior."""
        given = as_array("theta", theta, (1,))
        floating = isinstance(given, jax.Array) and given.dtype in (np.float32, np.float64)
        if floating:
            dtype = given.dtype
        else:
            dtype = working_dtype(given)
        return self._broadcast(len(given), dtype), jnp.asarray(given, dtype)

    def _shaped(self, n: int) -> "Prior":
        def shaped(name: str, value: object) -> Numbers:
            if value is None and self._field_defaults[name] is None:
                return None
            array = as_array(f"the prior's {name}", value, (0, 1, 2) if name == "precision" else (0, 1))
            if any(size != n for size in array.shape):
                raise ValueError(
                    f"the prior's {name} has shape {array.shape}, but there are {n} coefficients"
                )
            return array

        return Prior(*map(shaped, self._fields, self))

    def _broadcast(self, n: int, dtype: np.dtype) -> "Prior":
        """Vectors for numbers, and both bounds or neither."""

        def full(value: ArrayLike) -> Array:
            array = jnp.asarray(value, dtype)
            if array.ndim == 2:
                return (array + array.T) / 2
            return jnp.broadcast_to(array, (n,))

        prior = self._shaped(n)
        if prior.lower is None and prior.upper is not None:
            prior = prior._replace(lower=-np.inf)
        if prior.upper is None and prior.lower is not None:
            prior = prior._replace(upper=np.inf)
        return jax.tree.map(full, prior)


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
    "lower must not exceed upper, and a finite number must lie between them",
)
# What the prior on an intercept holds.
_FREE = Prior(0.0, 0.0, 0.0, -np.inf, np.inf)


@jit(static_argnums=(1, 2, 3, 4))
def _expand(given: Prior, n: int, dtype: np.dtype, intercept: bool, whole: bool) -> tuple[Prior, Array]:
    def padded(part: Array | None, free: float) -> Array | None:
        if part is None:
            return None
        return jnp.pad(part, (int(intercept), 0), constant_values=free)

    prior = Prior(*map(padded, given._broadcast(n, dtype), _FREE))
    fixed = jax.lax.stop_gradient(prior)
    definite = jnp.isfinite(fixed.precision).all()
    if given.precision.ndim == 2:
        definite &= (jnp.diagonal(fixed.precision) >= 0).all()
        definite &= _is_semi_definite(jax.lax.stop_gradient(given.precision).astype(dtype))
    else:
        definite &= (fixed.precision >= 0).all()
    mean, l1, lower, upper = fixed.corners()
    ordered = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
    positive = jnp.isfinite(l1) & (l1 >= 0)
    sound = jnp.array([definite, jnp.isfinite(mean).all(), positive.all(), ordered.all()])
    precision = prior.precision
    if whole and precision.ndim == 1:
        precision = jnp.diag(precision)
    return prior._replace(precision=jnp.where(sound.all(), precision, jnp.nan)), sound


def _is_semi_definite(matrix: Array) -> Array:
    """Symmetric with no negative eigenvalue, up to rounding, whatever the units of the coefficients."""
    info = jnp.finfo(matrix.dtype)
    size = jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    unit = matrix / jnp.maximum(jnp.outer(size, size), info.tiny)
    symmetric = (jnp.abs(unit - unit.T) <= float(info.eps) ** 0.4).all()
    return symmetric & (jnp.linalg.eigvalsh(unit)[0] >= -16 * len(matrix) * float(info.eps))
