"""Sparse matrices: SciPy's on the host, and JAX's `BCOO` under a trace or on a GPU.

SciPy's products are several times quicker than XLA's on a CPU. Neither module is loaded until it is needed.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .types import Numbers

# A dense or sparse matrix, of NumPy, SciPy or JAX.
Matrix: TypeAlias = Any


def is_sparse(value: object) -> bool:
    """Whether it is a sparse matrix of SciPy, of JAX or of another library."""
    return hasattr(type(value), "todense")


def is_scipy(value: object) -> bool:
    """Whether it is a sparse matrix of SciPy."""
    if not is_sparse(value):
        return False
    import scipy.sparse

    return scipy.sparse.issparse(value)


def read(name: str, matrix: Matrix) -> Matrix:
    """A sparse matrix of real numbers, as a CSR or CSC array of SciPy or a plain `BCOO`."""
    import scipy.sparse

    if len(matrix.shape) != 2:
        raise ValueError(f"{name} must have 2 axes, but its shape is {matrix.shape}")
    if jnp.issubdtype(matrix.dtype, jnp.complexfloating):
        raise ValueError(f"Complex data not supported: {name} must hold real numbers, not {matrix.dtype}")
    if is_scipy(matrix):
        if matrix.format == "csc":
            return scipy.sparse.csc_array(matrix)
        return scipy.sparse.csr_array(matrix)

    from jax.experimental import sparse

    if isinstance(matrix, sparse.BCSR):
        matrix = matrix.to_bcoo()
    if not isinstance(matrix, sparse.BCOO):
        raise ValueError(
            f"{name} is a {type(matrix).__name__}; a sparse matrix must be SciPy's, or JAX's BCOO or BCSR"
        )
    return matrix.update_layout(n_batch=0, n_dense=0)


def to_scipy(matrix: Matrix) -> Matrix:
    """A concrete matrix from `read`, as SciPy's."""
    import scipy.sparse

    if is_scipy(matrix):
        return matrix
    indices = np.asarray(matrix.indices)
    stored = (indices < np.array(matrix.shape)).all(axis=1)  # JAX pads with indices beyond the ends.
    return scipy.sparse.csr_array((np.asarray(matrix.data)[stored], tuple(indices[stored].T)), matrix.shape)


def to_jax(matrix: Matrix) -> Matrix:
    """A matrix from `read`, as a `BCOO`."""
    from jax.experimental import sparse

    if not is_scipy(matrix):
        return matrix
    entries = matrix.tocoo()
    indices = np.column_stack(entries.coords).astype(np.int32)
    return sparse.BCOO((jnp.asarray(entries.data), jnp.asarray(indices)), shape=matrix.shape)


def entries(matrix: Matrix) -> Numbers:
    """The entries that a dense or sparse matrix stores."""
    if is_sparse(matrix):
        return matrix.data
    return matrix


def with_entries(matrix: Matrix, values: Numbers) -> Matrix:
    """The matrix with other values in place of its `entries`. It shares their indices."""
    if not is_sparse(matrix):
        return values
    if is_scipy(matrix):
        return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)
    return jax.tree.unflatten(jax.tree.structure(matrix), [values, matrix.indices])


def first_row_not_finite(matrix: Matrix) -> int | None:
    """The first row of a concrete sparse matrix that holds NaN or infinity, if one does."""
    if np.isfinite(np.asarray(matrix.data)).all():
        return None
    stored = to_scipy(matrix).tocoo()
    return min(stored.row[~np.isfinite(stored.data)].tolist(), default=None)


def dense(matrix: Matrix) -> Numbers:
    """A matrix of NumPy or SciPy, as NumPy's."""
    if is_sparse(matrix):
        return matrix.toarray()
    return matrix


def dense_blocks(matrix: Matrix, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows of a matrix of NumPy or SciPy, so many at a time, and where each block lies."""
    if is_sparse(matrix):
        matrix = matrix.tocsr()
    for start in range(0, matrix.shape[0], size):
        rows = slice(start, start + size)
        yield rows, dense(matrix[rows])
