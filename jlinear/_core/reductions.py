"""Reductions over a long axis that cost little to compile.

On a CPU, XLA turns a plain reduction into a tree of up to five kernels, and compiles each apart. It leaves a
reduction of two arrays at once as one kernel, so these always reduce two. None has a derivative.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .platforms import if_serial

Pair = tuple[Array, Array]


def extremes(array: Array, axis: int = 0) -> Pair:
    """The least and the greatest entry along an axis."""

    def apart(array: Array) -> Pair:
        return array.min(axis), array.max(axis)

    def combine(a: Pair, b: Pair) -> Pair:
        return jax.lax.min(a[0], b[0]), jax.lax.max(a[1], b[1])

    def together(array: Array) -> Pair:
        lowest, highest = _limits(array.dtype)
        # Without the barrier, XLA would drop a result that is not used, and be left with a plain reduction.
        return jax.lax.optimization_barrier(
            jax.lax.reduce((array, array), (highest, lowest), combine, (axis,))
        )

    return if_serial(together, apart, jax.lax.stop_gradient(array))


def any_of(flags: Array) -> Array:
    """Whether any flag along the first axis is set."""
    return extremes(flags)[1]


def _limits(dtype: np.dtype) -> np.ndarray:
    """The least and the greatest value of a type."""
    if dtype.kind == "b":
        return np.array([False, True])
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.array([-np.inf, np.inf], dtype)
