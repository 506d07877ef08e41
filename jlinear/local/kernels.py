"""Kernels: a row's weight as a function of its distance u, in bandwidths, from the query."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr

from .._core import platforms
from .._core.checks import check_choice, positive_number
from .._core.compiled import jit
from .._core.exponential import exp2
from .._core.fingerprint import fingerprint, trace
from .._core.types import Numbers

_WEIGHTLESS = 1e-6  # at the edge of the support
_NOT_ENTRYWISE = "kernel must act on each entry of an array of distances, and keep its shape"


@dataclasses.dataclass(frozen=True)
class _Closure:
    """A function of one u² that closed over traced values. It now takes those as arguments."""

    program: Jaxpr = dataclasses.field(compare=False)  # `Kernel._seen` tells it from another.

    def __call__(self, u2: Array, parameters: Sequence[Array] = ()) -> Array:
        def of_one(u2: Array) -> Array:
            return jax.core.eval_jaxpr(self.program, parameters, u2)[0]

        return jnp.vectorize(of_one)(u2.astype(float)).astype(u2.dtype)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Kernel:
    """A weight function, with the facts that let a local fit be quick. A false one is refused.

    Args:
        weight: A JAX function of the distance u ≥ 0, in bandwidths. By default, the polynomial. It may close
            over traced values, so its shape can be learned.
        support: The weight is 0 beyond this distance, so farther rows are skipped.
        polynomial: The weight's coefficients of 1, u, u², … within a finite support. With one predictor,
            such a kernel gets the tree.
        separable: Whether the weight is a product over the axes, as only a · exp(−b u²) is. With up to three
            predictors, such a kernel gets the grid.
        squared: Whether `weight` takes u², which saves a square root. It must then be smooth in u² at 0.

    Examples:
        >>> biweight = jl.Kernel(support=1, polynomial=(1, 0, -2, 0, 1))  # (1 − u²)²
        >>> x = np.linspace(0, 1, 50)
        >>> print(np.array(jl.lwr(x, 2 * x, [0.5], tau=0.3, kernel=biweight).value).round(3))
        [1.]
    """

    weight: Callable[[Array], Array] | None = None
    _: dataclasses.KW_ONLY
    support: float = math.inf
    polynomial: Sequence[float] | None = None
    separable: bool = False
    squared: bool = False
    # Compiled code is reused for an equal kernel, and a function can change with what it closes over.
    _seen: bytes = dataclasses.field(default=b"", init=False, repr=False)
    # What a traced weight closed over.
    parameters: tuple[Array, ...] = dataclasses.field(default=(), init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.support != math.inf:
            object.__setattr__(self, "support", positive_number("support", self.support))
        if self.polynomial is not None:
            if np.ndim(self.polynomial) != 1 or not len(self.polynomial) or self.support == math.inf:
                raise ValueError("polynomial must list the coefficients of 1, u, u², …, and needs a support")
            object.__setattr__(self, "polynomial", tuple(map(float, self.polynomial)))
        if not (callable(self.weight) or (self.weight is None and self.polynomial)):
            raise ValueError("a Kernel needs a weight, which is a function of the distance, or a polynomial")

    def tree_flatten(self) -> tuple[tuple[Array, ...], "Kernel"]:
        return self.parameters, self.with_parameters(())

    @classmethod
    def tree_unflatten(cls, kernel: "Kernel", parameters: Sequence[Array]) -> "Kernel":
        return kernel.with_parameters(parameters)

    def with_parameters(self, parameters: Sequence[Array]) -> "Kernel":
        """The kernel with other values for what it closed over. With none, it can be a static argument."""
        if not self.is_traced:
            return self
        kernel = copy.copy(self)
        object.__setattr__(kernel, "parameters", tuple(parameters))
        return kernel

    @property
    def is_traced(self) -> bool:
        """Whether the weights are known only when the program runs."""
        return isinstance(self.weight, _Closure)

    def is_valid(self, dtype: np.dtype) -> Array:
        """Whether a traced kernel passes the test of its weights that any other has passed already."""
        return _are_weights(self._formula(jnp.asarray(_probed_distances(self) ** 2, dtype)))

    def of_square(self, u2: Array) -> Array:
        """The weight at squared distances."""
        if self.support == math.inf:
            return self._formula(u2)
        inside = self.reaches(u2)
        return jnp.where(inside, jnp.maximum(self._formula(jnp.where(inside, u2, 0)), 0), 0)

    def reaches(self, u2: Array) -> Array:
        """Whether u² is within the support. A row within rounding of the edge lies on it."""
        slack = 16 * float(jnp.finfo(u2.dtype).eps)
        if self.is_traced and self.support < math.inf:
            at_edge = self._formula(jnp.asarray(self.support**2, u2.dtype))
            return u2 <= self.support**2 * jnp.where(at_edge < _WEIGHTLESS, 1 - slack, 1 + slack)
        if self.weightless_edge:
            return u2 <= self.support**2 * (1 - slack)
        return u2 <= self.support**2 * (1 + slack)

    def peak(self, dtype: np.dtype) -> float | Array:
        """The weight at the query."""
        if self.is_traced:
            return self._formula(jnp.zeros((), dtype))
        return _first_weights(self, dtype)[0]

    def rate(self, dtype: np.dtype) -> float:
        """The c for which a separable kernel is proportional to exp(−c u² / 2)."""
        peak, at_one = _first_weights(self, dtype)
        return 2 * math.log(peak / at_one)

    @functools.cached_property
    def weightless_edge(self) -> bool:
        """Whether the weight is known to have fallen to 0 at the edge of its support."""
        if self.polynomial:
            return bool(
                abs(np.polyval(self.polynomial[::-1], self.support)) < 1e-12 * np.abs(self.polynomial).max()
            )
        if self.support == math.inf or self.is_traced:
            return False
        return _probe(self._formula, np.array([self.support**2]))[0] < _WEIGHTLESS

    def _formula(self, u2: Array) -> Array:
        if isinstance(self.weight, _Closure):
            return self.weight(u2, self.parameters)
        if self.weight is None:
            u = safe_sqrt(u2)
            return functools.reduce(lambda value, c: value * u + c, (self.polynomial or ())[::-1], 0 * u)
        if self.squared:
            return jnp.asarray(self.weight(u2), u2.dtype)
        return jnp.asarray(self.weight(safe_sqrt(u2)), u2.dtype)


@functools.lru_cache
def _first_weights(kernel: Kernel, dtype: np.dtype) -> list[float]:
    """The weights at u = 0 and u = 1, as plain numbers that add nothing to a traced program."""
    with jax.core.eval_context(), platforms.assuming(None), jax.enable_x64(dtype == np.float64):
        return np.asarray(jit(kernel._formula)(np.arange(2, dtype=dtype))).tolist()


def safe_sqrt(u2: Array) -> Array:
    """The square root, with a finite derivative at 0, as for a query that sits on a row."""
    return jnp.where(u2 <= 0, 0, jnp.sqrt(jnp.where(u2 <= 0, 1, u2)))


def _gaussian(u2: Array) -> Array:
    return exp2(u2 * (-0.5 / math.log(2)))


def _tricube(u: Array) -> Array:
    return (1 - u**3) ** 3  # Near the edge, this keeps digits that the expanded polynomial would lose.


def _lowess(u: Array) -> Array:
    return jnp.where(u <= 0.001, 1, _tricube(u))


_TRICUBE = 1, 0, 0, -3, 0, 0, 3, 0, 0, -1
KERNELS = {
    "gaussian": Kernel(_gaussian, separable=True, squared=True),
    "tricube": Kernel(_tricube, support=1, polynomial=_TRICUBE),
    "epanechnikov": Kernel(lambda u2: 1 - u2, support=1, polynomial=(1, 0, -1), squared=True),
    "triangular": Kernel(support=1, polynomial=(1, -1)),
    "uniform": Kernel(support=1, polynomial=(1,)),
}
# R's lowess rounds tricube off at both ends. Its flat top is within 3e-9 of the polynomial.
LOWESS = Kernel(_lowess, support=0.999, polynomial=_TRICUBE)


def _probe(function: Callable[[Array], Array], u2: np.ndarray) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        weights = function(jnp.asarray(u2))
    if weights.shape != u2.shape:
        raise ValueError(_NOT_ENTRYWISE)
    return np.asarray(weights)


def _probed_distances(kernel: Kernel) -> np.ndarray:
    far = np.concatenate([np.linspace(0, 2, 201), np.geomspace(2, 1e4, 55)])
    if kernel.support == math.inf:
        return far
    return np.linspace(0, 0.999 * kernel.support, len(far))


def _rounding(weights: Numbers) -> Numbers:
    return 64 * np.finfo(weights.dtype).eps * abs(weights).max()


def _are_weights(weights: Numbers) -> Numbers:
    return (abs(weights) < np.inf).all() & (weights >= -_rounding(weights)).all() & (weights > 0).any()


def _with_traced_parameters(kernel: Kernel) -> Kernel:
    """The same kernel as a pytree, whose leaves are what its weight closed over."""
    if kernel.polynomial or kernel.separable:
        raise ValueError(
            "a kernel with traced parameters takes neither polynomial nor separable; leave them out"
        )
    closed, result = trace(kernel._formula, np.ones(()))
    if result.shape:
        raise ValueError(_NOT_ENTRYWISE)
    closure = _Closure(closed.jaxpr)
    kernel = Kernel(closure, support=kernel.support, squared=True)
    arguments = np.ones(()), tuple(closed.consts)
    object.__setattr__(kernel, "_seen", fingerprint(trace(jax.value_and_grad(closure), *arguments)))
    return kernel.with_parameters(closed.consts)


def find_kernel(kernel: str | Kernel | Callable[[Array], Array]) -> Kernel:
    """The kernel with this name, or a user's. One that described itself wrongly would give wrong fits."""
    if not isinstance(kernel, Kernel) and not callable(kernel):
        check_choice("kernel", kernel, tuple(KERNELS))
        return KERNELS[kernel]
    if isinstance(kernel, Kernel):
        kernel = dataclasses.replace(kernel)
    else:
        kernel = Kernel(kernel)
    try:
        traced = trace(lambda u2: jax.jvp(kernel._formula, (u2,), (u2,)), np.ones(1))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        raise ValueError(
            "kernel must be written with jax.numpy, and with jnp.where in place of `if`"
        ) from None
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.program.consts):
        return _with_traced_parameters(kernel)
    u = _probed_distances(kernel)
    weights = _probe(kernel._formula, u.reshape(16, 16) ** 2).ravel()
    rounding = _rounding(weights)
    if not _are_weights(weights):
        raise ValueError("kernel must give a finite weight, at least 0, for every distance, and some above 0")
    if kernel.polynomial:
        claimed, size = (np.polyval(c[::-1], u) for c in (kernel.polynomial, np.abs(kernel.polynomial)))
        if np.any(np.abs(claimed - weights) > rounding * (1 + size / weights.max())):
            raise ValueError(
                "the kernel's polynomial is not its weight; list the coefficients of 1, u, u², …"
            )
    if kernel.separable:
        peak, at_one = weights[[0, 100]].tolist()
        falls = kernel.support == math.inf and peak > at_one > 0
        if not falls or np.any(np.abs(peak * (at_one / peak) ** u**2 - weights) > 16 * rounding):
            raise ValueError("only a · exp(−b u²), with no support, is separable; leave separable out")
    object.__setattr__(kernel, "_seen", fingerprint(traced))
    return kernel
