"""A NumPy matrix that compiled code reads where it lies.

XLA uses a host buffer without a copy only if it starts on a multiple of 64 bytes, and NumPy's seldom do. So
the buffer that XLA is given starts at the multiple before the matrix, and each block is read at an offset.
Those few leading bytes share a cache line with the first entry, and no block includes them.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import as_strided

ALIGNMENT = 64


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["entries"], meta_fields=["shape", "skip", "by_column"]
)
@dataclasses.dataclass(frozen=True)
class InPlace:
    entries: Array
    shape: tuple[int, int]
    skip: int
    by_column: bool  # the order of a data frame's numbers

    @classmethod
    def of(cls, X: np.ndarray, dtype: np.dtype) -> "InPlace | None":
        """The matrix on the CPU, or None if it must be copied. It must not change while this is in use."""
        whole = X.flags.aligned and (X.flags.c_contiguous or X.flags.f_contiguous)
        if not whole or X.dtype != dtype or X.size >= 2**31 - ALIGNMENT:
            return None
        flat = X.ravel("K")
        skip = X.ctypes.data % ALIGNMENT // X.itemsize
        first = as_strided(flat, (skip + 1,), (-X.itemsize,))[skip:]
        entries = jax.device_put(as_strided(first, (skip + X.size,), (X.itemsize,)), may_alias=True)
        return cls(entries, X.shape, skip, not X.flags.c_contiguous)

    @property
    def dtype(self) -> np.dtype:
        return self.entries.dtype

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def block(self, start: Array | int, count: int, stride: int = 1) -> Array:
        """`count` rows from `start` on, of which every `stride`-th is kept."""
        m, n = self.shape

        def run(first: Array | int, length: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(self.entries, self.skip + first, length)

        if not self.by_column:
            return jax.lax.slice_in_dim(run(start * n, count * n).reshape(count, n), 0, None, stride)
        firsts = start + m * jnp.arange(n, dtype=jnp.result_type(start))
        return jax.lax.map(lambda first: jax.lax.slice_in_dim(run(first, count), 0, None, stride), firsts).T
