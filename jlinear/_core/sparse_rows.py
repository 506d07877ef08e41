"""A sparse matrix whose rows a compiled loop can take, one at a time or in batches."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import sparse
from .precision import rounded
from .sparse import Matrix


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["values", "columns", "starts"],
    meta_fields=["shape", "longest"],
)
@dataclasses.dataclass(frozen=True)
class SparseRows:
    """Compressed sparse rows: row i has the entries from `starts[i]` up to `starts[i + 1]`."""

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, int]
    longest: int  # No row has more entries.

    @classmethod
    def of(cls, matrix: Matrix, dtype: np.dtype) -> "SparseRows":
        """From a matrix that `sparse.read` gave."""
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(matrix)):
            matrix = sparse.to_scipy(matrix).tocsr()
            # A spare entry, which no row owns, gives even a matrix of zeros something to index.
            values = rounded(np.append(matrix.data, matrix.dtype.type(0)), dtype)
            columns = jnp.asarray(np.pad(matrix.indices, (0, 1)), np.int32)
            longest = max(1, int(np.diff(matrix.indptr).max()))
            return cls(values, columns, jnp.asarray(matrix.indptr, np.int32), matrix.shape, longest)
        count, width = matrix.shape
        rows, columns = matrix.indices.astype(np.int32).T
        rows = jnp.where(columns < width, rows, count)  # JAX pads with indices beyond the ends.
        order = jnp.argsort(rows)
        starts = jnp.searchsorted(rows[order], np.arange(count + 1, dtype=np.int32))
        return cls(matrix.data[order].astype(dtype), columns[order], starts, matrix.shape, matrix.nse)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Array | np.ndarray, copies: int = 1) -> Matrix:
        """Those rows as a `BCOO`. None of them may be taken more than `copies` times."""
        from jax.experimental.sparse import BCOO

        room = min(len(rows) * self.longest, copies * len(self.values))
        firsts = self.starts[rows]
        lengths = self.starts[rows + 1] - firsts
        ends = jnp.cumsum(lengths, dtype=np.int32)
        slots = jnp.arange(room, dtype=np.int32)
        owners = jnp.repeat(jnp.arange(len(rows), dtype=np.int32), lengths, total_repeat_length=room)
        used = slots < ends[-1]
        sources = jnp.where(used, slots + (firsts + lengths - ends)[owners], 0)
        values = jnp.where(used, self.values[sources], 0)
        columns = jnp.where(used, self.columns[sources], 0)
        return BCOO((values, jnp.column_stack([owners, columns])), shape=(len(rows), self.shape[1]))

    def whole(self) -> Matrix:
        """All the rows as a `BCOO`."""
        return self.take(np.arange(len(self), dtype=np.int32))
