"""From each row's derivatives in z to the cost's derivatives in θ, for z = θᵀx.

Rows are the last axis of z and of its derivatives. Where z has k entries, θ is (n, k). The gradient is then
flat, with θ's columns end to end, and the Hessian's axes match it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.precision import matmul

OfRow = Callable[[Array, Array], Array]  # a function of one row's z and y


def weigh(function: OfRow, z: Array, y: Array, weights: Array) -> Array:
    """w · function(z, y) for each row. A weightless row counts as 0 even where the function is undefined."""

    def one(z: Array, y: Array, w: Array) -> Array:
        value = jnp.asarray(function(z, y), z.dtype)
        return w * jnp.where((w == 0) & ~jnp.isfinite(value), 0, value)

    return jax.vmap(one, -1, -1)(z, y, weights)


def shielded(loss: OfRow, z: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The same rows, but no derivative passes through a weightless one whose loss is undefined."""

    def one(z: Array, y: Array, w: Array) -> tuple[Array, Array, Array]:
        fixed_z, fixed_y = jax.lax.stop_gradient((z, y))
        undefined = (w == 0) & ~jnp.isfinite(loss(fixed_z, fixed_y))
        return jnp.where(undefined, fixed_z, z), jnp.where(undefined, fixed_y, y), w

    return jax.vmap(one, -1, -1)(z, y, weights)


def margins(X: Array, theta: Array, offset: Array | None = None) -> Array:
    """z for each row."""
    z = matmul(X, theta) if theta.ndim == 1 else matmul(theta.T, X.T)
    return z if offset is None else z + offset


def gradient(X: Array, errors: Array) -> Array:
    """Σ errorᵢ xᵢ."""
    return matmul(errors, X).ravel()


def hessian(X: Array, curvatures: Array, basis: Array | None = None, positive: bool = False) -> Array:
    """H = Σ curvatureᵢ xᵢ xᵢᵀ, or Bᵀ H B. The basis goes into each row first, which keeps more digits."""
    n = X.shape[1]
    if curvatures.ndim == 1:
        Q = X if basis is None else matmul(X, basis)
        if positive:  # One array then serves as both factors.
            root = _transposed(jnp.sqrt(curvatures)[:, None] * Q)
            return matmul(root, root.T)
        return matmul(_transposed(curvatures[:, None] * Q), Q)
    k = len(curvatures)
    if basis is not None:
        Q = jnp.einsum("mj,ajp->amp", X, basis.reshape(k, n, -1), precision="highest")
        bent = jnp.sum(curvatures[..., None] * Q[None], axis=1)
        return matmul(_transposed(jax.lax.collapse(Q, 0, 2)), jax.lax.collapse(bent, 0, 2))
    (left, right, pair), columns = pairs(k), _transposed(X)
    blocks = jax.lax.map(lambda entry: matmul(columns * entry[None], X), curvatures[left, right])
    return blocks[pair].swapaxes(1, 2).reshape(k * n, k * n)


def _transposed(matrix: Array) -> Array:
    """Left to itself, XLA folds the transpose into a product, which on a CPU then takes twice as long."""
    return jax.lax.optimization_barrier(matrix.T)


def pairs(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of a symmetric matrix's distinct entries, and each entry's place among them."""
    left, right = np.triu_indices(n)
    pair = np.zeros((n, n), np.int32)
    pair[left, right] = pair[right, left] = np.arange(len(left))
    return left, right, pair


def with_intercept(X: Array, n: int) -> Array:
    """X, or one row of it, behind a 1 if that is what it takes to match n coefficients."""
    return jnp.pad(X, [(0, 0)] * (X.ndim - 1) + [(n - X.shape[-1], 0)], constant_values=1)
