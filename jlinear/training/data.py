"""The start and the rows of `train`, checked. Each may be a pytree."""

import numbers

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from .._core.checks import as_array, as_matrix
from .._core.labels import check_indexes, unmasked
from .._core.precision import namespace, narrow, rounded, working_dtype
from .._core.sparse import is_sparse
from .._core.sparse_rows import SparseRows
from .._core.types import Numbers, PyTree
from .descent import Data

_AXES = 1, 2, 3, 4, 5  # how many an array of rows may have


def prepare(theta: PyTree, X: PyTree, y: PyTree, weights: Numbers) -> tuple[PyTree, Data]:
    """θ and the data as JAX arrays in one float type."""
    if isinstance(theta, optax.LookaheadParams):
        raise ValueError("give theta itself, not LookaheadParams; train keeps lookahead's slow parameters")
    if isinstance(theta, list) and all(isinstance(entry, numbers.Real) for entry in theta):
        theta = jnp.array(theta)
    X, y = _as_tree(X, y), _as_tree(y, X)
    named = named_arrays("X", X) | named_arrays("y", y)
    check_indexes(**named, weights=weights)
    arrays = {name: as_matrix(name, array, _AXES) for name, array in named.items()}
    if weights is not None:
        arrays["weights"] = as_array("weights", weights, (1,))
    first, rows = next(iter(arrays.items()))
    if 0 in rows.shape:
        raise ValueError(f"{first} is empty: its shape is {rows.shape}")
    for name, array in arrays.items():
        if array.shape[0] != rows.shape[0]:
            raise ValueError(f"{name} has {array.shape[0]} rows, but {first} has {rows.shape[0]}")
    dtype = working_dtype(*jax.tree.leaves(theta), *arrays.values())

    def convert(name: str, array: Numbers) -> Array | SparseRows:
        if is_sparse(array):
            return SparseRows.of(array, dtype)
        # Whole numbers stay whole, since a cost may index with them, unless JAX would wrap them.
        whole = not jnp.issubdtype(array.dtype, jnp.floating)
        if whole and (isinstance(array, jax.Array) or np.abs(array).max() <= np.iinfo(np.int32).max):
            return jnp.asarray(array)
        if array is arrays.get("weights"):
            return rounded(array, dtype)
        return narrow(name, array, dtype)

    theta = jax.tree.map(lambda leaf: jnp.asarray(unmasked("theta", leaf), dtype), theta)
    leaves = (convert(name, array) for name, array in arrays.items())
    X, y = (jax.tree.map(lambda _: next(leaves), part, is_leaf=_is_array) for part in (X, y))
    return theta, (X, y, *leaves)


def _is_array(data: PyTree) -> bool:
    """Whether it counts as one array, though JAX would take it for a pytree."""
    return is_sparse(data) or _is_listed(data)


def _as_tree(data: PyTree, other: PyTree) -> PyTree:
    """A sequence of like arrays, one for each row of the other argument, is one array and not a pytree."""
    if type(data) in (list, tuple) and (hasattr(other, "shape") or _is_listed(other)):
        shapes = {getattr(row, "shape", None) for row in data}
        if len(shapes) == 1 and None not in shapes and (len(data),) == np.shape(other)[:1]:
            return namespace(data).stack(unmasked("X or y", data))
    return data


def _is_listed(data: PyTree) -> bool:
    """Whether it is an array written out as lists of numbers."""
    while type(data) in (list, tuple) and data and type(data[0]) in (list, tuple):
        data = data[0]
    if type(data) not in (list, tuple):
        return False
    return not data or data[0] is None or np.isscalar(data[0]) or getattr(data[0], "shape", None) == ()


def named_arrays(name: str, data: PyTree) -> dict[str, PyTree]:
    """Each array of a pytree, by its path."""
    leaves = jax.tree.leaves_with_path(data, is_leaf=_is_array)
    if not leaves:
        raise ValueError(f"{name} holds no array")
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}
