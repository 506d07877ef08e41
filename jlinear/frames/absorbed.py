"""The categories that a fit absorbs: which columns they are, and each row's level."""

import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.labels import refuse_rows
from .._core.messages import listed
from .._core.types import ColumnLike
from .tables import Cells, GivenTable


def read_absorb(absorb: ColumnLike) -> list[str | int]:
    """The option as a list of names or positions."""
    if absorb is None:
        return []
    given = [absorb]
    if isinstance(absorb, list | tuple):
        given = list(absorb)
    for column in given:
        if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
            raise ValueError(
                "absorb names columns of X, as in absorb=['county', 'year'], or gives their positions; it "
                f"holds a {type(column).__name__}"
            )
    return given


def positions_in(table: GivenTable, columns: Sequence[str | int]) -> list[int]:
    """Where each column lies. A whole number is a label if the frame has such labels, and else a position."""
    count = table.data.shape[1]
    labels = list(table.labels or ())
    positions = []
    for column in columns:
        if column in labels:
            positions.append(labels.index(column))
        elif not isinstance(column, str) and -count <= column < count and all(type(a) is str for a in labels):
            positions.append(int(column) % count)
        else:
            if labels:
                has = listed(labels, 20)
            else:
                has = f"{count} columns with no names"
            raise ValueError(f"absorb names the column {column!r}, which X lacks; it has {has}")
    return list(dict.fromkeys(positions))


def learn_codes(columns: Sequence[Cells]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's level of a category that crosses these columns, and each column's value at every level."""
    codes, levels = _factorised(columns[0])
    values = [levels]
    for cells in columns[1:]:
        own, levels = _factorised(cells)
        codes, pairs = pd.factorize(codes * len(levels) + own, sort=True)
        earlier, last = np.divmod(pairs, len(levels))
        values = [*(column[earlier] for column in values), levels[last]]
    return codes, values


def find_codes(columns: Sequence[Cells], levels: Sequence[np.ndarray]) -> np.ndarray:
    """The same for new rows, whose levels must be known."""
    codes = as_index(levels).get_indexer(as_index([cells.values for cells in columns]))
    beside = "".join(f" beside its value in {cells.where}" for cells in columns[1:])
    columns[0].refuse_first(codes < 0, f"is a level that the fit has not seen{beside}, so it has no effect")
    return codes


def as_index(columns: Sequence[np.ndarray]) -> pd.Index:
    """Labels that are made of these columns' values."""
    if len(columns) == 1:
        return pd.Index(columns[0], tupleize_cols=False)
    return pd.MultiIndex.from_arrays(columns)


def _factorised(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    codes, levels = pd.factorize(cells.values, sort=True)
    refuse_rows(cells.where, codes < 0, "holds NaN")
    return codes, levels
