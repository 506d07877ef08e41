"""Which float type a call works in, and products that keep all of its digits."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jax import Array

from .status import warn

# A NumPy array where the values are at hand, since NumPy compiles nothing, and otherwise a JAX array.
Numbers: TypeAlias = Any


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. A GPU's default float32 product keeps about three digits."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and otherwise NumPy, which compiles nothing."""
    return jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(trees)) else np


def special(*trees: Any) -> Any:
    """The special functions that go with `namespace`."""
    return scipy.special if namespace(*trees) is np else jax.scipy.special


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
