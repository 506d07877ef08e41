"""Which float type a call works in, and products that keep all of its digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .status import warn


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. A GPU's default float32 product keeps about three digits."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise NumPy, which compiles nothing."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def working_dtype(*arrays: Any) -> np.dtype:
    """The widest float type among the arrays that JAX's x64 setting allows, and at least float32."""
    sizes = [
        a.dtype.itemsize
        for a in arrays
        if hasattr(a, "dtype")
        and jnp.issubdtype(a.dtype, jnp.floating)
        and not getattr(a, "weak_type", False)
    ]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) < 8 else np.float64)


def narrow(name: str, array: Any, dtype: np.dtype) -> Array:
    """`array` as a JAX array of `dtype`, with a warning if rounding blurs a column's variation."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "fiu":
        if array.dtype.itemsize > dtype.itemsize and array.ndim and array.size:
            spread, size = np.ptp(array, axis=0), np.max(np.abs(array), axis=0)
            if np.any((spread > 0) & (spread < 1e3 * np.finfo(dtype).eps * size)):
                setting = "" if working_dtype() == np.float64 else " with jax_enable_x64 on"
                warn(
                    f"{name} keeps under three digits of its variation in {dtype}. Subtract a typical value "
                    f"from it, or pass every array as float64{setting}."
                )
        # NumPy converts first, because JAX would wrap int64 to int32 on the way.
        array = array.astype(dtype, copy=False)
    return jnp.asarray(array, dtype)
