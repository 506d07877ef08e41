"""What the three models share. Each differs only in h and in its loss on one row, as functions of z = θᵀx."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .._core.checks import as_array, check_finite, check_rows, check_weights, is_concrete
from .._core.labels import check_indexes
from .._core.precision import matmul, narrow, working_dtype


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """A hypothesis h(θᵀx) with its cost. It may be passed straight through `jit` and `vmap`.

    Attributes:
        name: What the model is called.
        h: The hypothesis, from z.
        loss: One row's cost, from z and y.
        error: h − y, which is also ∂loss/∂z.
        curvature: ∂h/∂z, which is also ∂²loss/∂z².
        shape: The shape of the loss, by which `fit` chooses a solver.
        allows: Which values of y have a meaning.
        targets: Those values, in words.
    """

    name: str
    h: Callable[[Array], Array]
    loss: Callable[[Array, Array], Array]
    error: Callable[[Array, Array], Array]
    curvature: Callable[[Array], Array]
    shape: Literal["quadratic", "smooth", "kinked"]
    allows: Callable[[Any], Any]
    targets: str

    def __repr__(self) -> str:
        return f"jlinear.{self.name}"

    def hypothesis(self, theta: ArrayLike, X: ArrayLike) -> Float[Array, " m"]:
        """h(θᵀx) for each row of X, or for X itself if it is one row."""
        theta, X = as_array("theta", theta, (1,)), as_array("X", X, (1, 2))
        return self.h(_margins(theta, X, working_dtype(theta, X))[1])

    def cost(
        self, theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
    ) -> Float[Array, ""]:
        """Σ wᵢ loss(zᵢ, yᵢ), which is always to be minimised."""
        X, z, y, w = self._prepare(theta, X, y, weights)
        return jnp.sum(w * self.loss(z, y))

    def gradient(
        self, theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
    ) -> Float[Array, " n"]:
        """The gradient of the cost in closed form: Σ wᵢ (hᵢ − yᵢ) xᵢ."""
        X, z, y, w = self._prepare(theta, X, y, weights)
        return matmul(w * self.error(z, y), X)

    def hessian(
        self, theta: ArrayLike, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
    ) -> Float[Array, "n n"]:
        """The Hessian of the cost in closed form: Σ wᵢ h′(zᵢ) xᵢ xᵢᵀ."""
        X, z, y, w = self._prepare(theta, X, y, weights)
        return matmul(X.T, (w * self.curvature(z))[:, None] * X)

    def check_targets(self, y: Any) -> None:
        """A concrete y is finite and has a meaning for this model."""
        if isinstance(y, jax.core.Tracer):
            return
        y = np.asarray(y)
        check_finite(y=y)
        allowed = self.allows(y)
        if not allowed.all():
            row = np.argmin(allowed)
            raise ValueError(f"y must hold {self.targets} for {self!r}, but row {row} is {y[row]}")

    def _prepare(self, theta: Any, X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array, Array]:
        """X, z, y and the weights, checked and in one float type."""
        check_indexes(X=X, y=y, weights=weights)
        theta, X, y = as_array("theta", theta, (1,)), as_array("X", X, (2,)), as_array("y", y, (1,))
        weights = None if weights is None else as_array("weights", weights, (1,))
        check_rows(X, y=y, weights=weights)
        # Values are read only where they lie in one place, so that nothing sharded is gathered.
        if not isinstance(y, jax.Array) or (is_concrete(y) and len(y.devices()) == 1):
            self.check_targets(y)
            check_weights(weights)
        dtype = working_dtype(theta, X, y, weights)
        X, z = _margins(theta, X, dtype)
        w = jnp.ones((), dtype) if weights is None else narrow("weights", weights, dtype)
        return X, z, narrow("y", y, dtype), w


def _margins(theta: Any, X: Any, dtype: np.dtype) -> tuple[Array, Array]:
    """X in the working type, and z = Xθ."""
    if theta.shape[0] != X.shape[-1]:
        raise ValueError(f"theta has {theta.shape[0]} entries, but X has {X.shape[-1]} columns")
    design = narrow("X", X, dtype)
    z = matmul(design, jnp.asarray(theta, dtype))
    if is_concrete(z) and not jnp.isfinite(z).all():
        check_finite(X=X)
    return design, z


def add_intercept(X: ArrayLike) -> Float[Array, "m n+1"]:
    """X with a leading column of ones. A one-dimensional X is taken as one column."""
    X = as_array("X", X, (1, 2))
    columns = narrow("X", X[:, None] if X.ndim == 1 else X, working_dtype(X))
    return with_intercept(columns, columns.shape[1] + 1)


def with_intercept(X: Array, n: int) -> Array:
    """X, or one row of it, behind a 1 if that is what it takes to match n coefficients."""
    return jnp.pad(X, [(0, 0)] * (X.ndim - 1) + [(n - X.shape[-1], 0)], constant_values=1)
