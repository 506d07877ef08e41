"""Ways to write common steps, so that XLA compiles few fusions for them.

A fusion is a group of operations that XLA compiles as one.
On a CPU each takes about as long to compile as any other, whatever its size. XLA makes one for each
array that a loop carries, up to three for a reduction, and three for the product of a matrix and a vector.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import platforms
from .platforms import if_serial
from .precision import matmul

Arrays = tuple[Array, ...]
Ends = tuple[Array, Array]  # the least and the greatest

# XLA leaves a reduction of this many entries to a library, which needs no compiling.
_LIBRARY_ENTRIES = 2**12
# It does a reduction of at most this length in one fusion, with the arithmetic before and after it.
_SHORT = 32


def times(matrix: Array, vector: Array) -> Array:
    """The product of a matrix and a vector."""
    if len(vector) > _SHORT or is_interpreted():
        return matmul(matrix, vector)
    return jnp.sum(matrix * vector[None], axis=1)


def reduce_rows(sums: Arrays = (), peaks: Arrays = ()) -> tuple[Arrays, Arrays]:
    """The sums of some arrays and the maxima of others, over their first axis. All have one shape.

    A sum may be rounded at every row, so this is for sums that steer a fit, and not for its results.
    """
    like = (sums + peaks)[0]
    if like.size >= _LIBRARY_ENTRIES or is_interpreted():
        return tuple(a.sum(axis=0) for a in sums), tuple(a.max(axis=0) for a in peaks)

    def merge(a: tuple[Arrays, Arrays], b: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        return tuple(map(lax.add, a[0], b[0])), tuple(map(lax.max, a[1], b[1]))

    start = (like.dtype.type(0),) * len(sums), (like.dtype.type(-np.inf),) * len(peaks)
    return lax.reduce((sums, peaks), start, merge, (0,))


def together(*vectors: Array) -> list[Array]:
    """The same vectors, from one fusion of their own. Inside a reduction, they would not be vectorised."""
    if is_interpreted():
        return list(vectors)
    return jnp.split(lax.optimization_barrier(jnp.concatenate(vectors)), len(vectors))


def is_interpreted() -> bool:
    """Whether NumPy will run the program, which makes the fewest calls the quickest."""
    return platforms.assuming.value is platforms.NUMPY


def extremes(array: Array, axis: int = 0) -> Ends:
    """The least and the greatest entry along an axis, with no derivative.

    XLA turns a plain reduction into a tree of up to five fusions, but leaves one of two arrays as it is.
    """

    def apart(array: Array) -> Ends:
        return array.min(axis), array.max(axis)

    def combine(a: Ends, b: Ends) -> Ends:
        return jax.lax.min(a[0], b[0]), jax.lax.max(a[1], b[1])

    def at_once(array: Array) -> Ends:
        lowest, highest = _limits(array.dtype)
        # Without the barrier, XLA would drop a result that is not used, and be left with a plain reduction.
        return jax.lax.optimization_barrier(
            jax.lax.reduce((array, array), (highest, lowest), combine, (axis,))
        )

    return if_serial(at_once, apart, jax.lax.stop_gradient(array))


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
