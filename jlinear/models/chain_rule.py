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

# Beyond this many entries of z, it pays to sum over the pairs of columns, and to apply a basis afterwards.
_FEW_OUTPUTS = 8
_CURVATURE_ENTRIES = 2**20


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
    if theta.ndim == 1:
        z = matmul(X, theta)
    else:
        z = matmul(theta.T, X.T)
    if offset is None:
        return z
    return z + offset


def gradient(X: Array, errors: Array) -> Array:
    """Σ errorᵢ xᵢ."""
    return matmul(errors, X).ravel()


def hessian(X: Array, curvatures: Array, basis: Array | None = None, positive: bool = False) -> Array:
    """H = Σ curvatureᵢ xᵢ xᵢᵀ, or Bᵀ H B. The basis goes into each row first, which keeps more digits."""
    n = X.shape[1]
    if curvatures.ndim == 1:
        if basis is None:
            Q = X
        else:
            Q = matmul(X, basis)
        if positive:  # One array then serves as both factors.
            root = _transposed(jnp.sqrt(curvatures)[:, None] * Q)
            return matmul(root, root.T)
        return matmul(_transposed(curvatures[:, None] * Q), Q)
    k = len(curvatures)
    if basis is not None and k > _FEW_OUTPUTS:
        Q, basis = orthonormal_columns(X, basis)
        return matmul(basis.T, matmul(hessian(Q, curvatures), basis))
    if basis is not None:
        Q = jnp.einsum("mj,ajp->amp", X, basis.reshape(k, n, -1), precision="highest")
        bent = jnp.sum(curvatures[..., None] * Q[None], axis=1)
        return matmul(_transposed(jax.lax.collapse(Q, 0, 2)), jax.lax.collapse(bent, 0, 2))
    if k > max(n, _FEW_OUTPUTS):  # One product serves all the pairs of outputs.
        blocks = matmul(curvatures.reshape(k * k, -1), jax.lax.collapse(X[:, :, None] * X[:, None], 1))
        return blocks.reshape(k, k, n, n).swapaxes(1, 2).reshape(k * n, k * n)
    left, right, pair = pairs(k)
    columns = _transposed(X)
    blocks = jax.lax.map(lambda entry: matmul(columns * entry[None], X), curvatures[left, right])
    return blocks[pair].swapaxes(1, 2).reshape(k * n, k * n)


def orthonormal_columns(X: Array, basis: Array) -> tuple[Array, Array]:
    """Columns and a basis with the same product for each output, whose sums keep their digits."""
    fixed = jax.lax.stop_gradient(X)
    sizes = jnp.abs(fixed).max(axis=0)
    # A trace of each column on its own keeps the triangle invertible, whatever the rank of X.
    trace = jnp.diag(jnp.where(sizes > 0, jnp.finfo(X.dtype).eps * sizes, 1))
    triangle = jnp.linalg.qr(jnp.vstack([fixed, trace]), mode="r")
    Q = jax.lax.linalg.triangular_solve(triangle, X)
    parts = basis.reshape(-1, X.shape[1], basis.shape[1])
    return Q, jnp.einsum("ij,ajp->aip", triangle, parts, precision="highest").reshape(basis.shape)


def rows_at_once(outputs: int) -> int:
    """How many rows' curvatures to hold at a time, where each is a matrix."""
    return max(1, _CURVATURE_ENTRIES // outputs**2)


def map_curvatures(
    function: Callable[..., Array],
    curvature: OfRow,
    z: Array,
    y: Array,
    weights: Array,
    *others: Array,
    size: int = 0,
) -> Array:
    """A function of each row's weighted matrix of curvatures and its `others`, which have rows first.

    `size` is the side of any larger matrix that the function holds for a row.
    """

    def of_row(row: tuple[Array, ...]) -> Array:
        z, y, w, *rest = row
        return function(jnp.where(w == 0, 0, w * curvature(z, y)), *rest)

    return jax.lax.map(of_row, (z.T, y, weights, *others), batch_size=rows_at_once(max(len(z), size)))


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
