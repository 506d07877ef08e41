"""The columns of a table that are stored sparsely: all those of a sparse matrix, or some of a frame's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from .._core.sparse import Matrix, is_sparse
from .tables import GivenTable


def sparse_positions(table: GivenTable) -> Sequence[int]:
    """Which columns hold numbers, and leave out their zeros."""
    if is_sparse(table.data):
        return range(table.data.shape[1])
    if not isinstance(table.data, pd.DataFrame):
        return ()
    positions = []
    for j, dtype in enumerate(table.data.dtypes):
        if not isinstance(dtype, pd.SparseDtype) or dtype.kind not in "biuf":
            continue
        if pd.isna(dtype.fill_value):
            if table.data.iloc[:, j].array.sp_index.npoints < len(table.data):
                raise ValueError(
                    f"column {table.data.columns[j]!r} of {table.name} is sparse, and what it leaves out is "
                    f"NaN; if that stands for 0, pass {table.name}.fillna(0)"
                )
        elif dtype.fill_value == 0:
            positions.append(j)
    return positions


def sparse_numbers(table: GivenTable, positions: Sequence[int]) -> Matrix:
    """Those columns as one matrix: float32 if they are, and otherwise float64."""
    if is_sparse(table.data):
        matrix = table.data
        if len(positions) < matrix.shape[1]:
            matrix = matrix[:, positions]
    else:
        columns = [column.array for _, column in table.data.iloc[:, positions].items()]
        values = np.concatenate([column.sp_values for column in columns])
        rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
        starts = np.cumsum([0, *(len(column.sp_values) for column in columns)])
        matrix = scipy.sparse.csc_array((values, rows, starts), (len(table.data), len(columns)))
    if matrix.dtype != np.float32:
        matrix = matrix.astype(float, copy=False)
    return matrix.tocsr()


def indicators(codes: np.ndarray, levels: int) -> Matrix:
    """A column for each level, with a 1 in the rows that have it."""
    ones = np.ones(len(codes), bool)
    return scipy.sparse.csr_array((ones, codes, np.arange(len(codes) + 1)), (len(codes), levels))
