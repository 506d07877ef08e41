"""Rows that are copies of one another, as a join or a resample makes them.

A copy brings no noise of its own. If it counted as a row, leave-one-out would predict each row from its
twin, and a band would be too narrow. But labels and rounded numbers also repeat by chance.
"""

from typing import NamedTuple

import numpy as np

# Copies must outnumber the repeats of chance by this many standard errors.
_SURE = 2


class Copies(NamedTuple):
    """What the repeated rows come to."""

    counts: np.ndarray  # how many times each row occurs
    weights: np.ndarray  # their mean weight for the first of a row's copies, and 0 for the others


def find_copies(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Copies:
    """The rows that agree in X and y, unless chance explains them. Rows of no weight take no part."""
    counts = np.ones_like(weights)
    rows = np.flatnonzero(weights)
    if len(np.unique(X[rows, 0])) == len(rows):
        return Copies(counts, weights)

    # Each row lies in a cell of a table with a line for each value of X and a column for each value of y.
    site = _ranks(X[rows])
    level = _ranks(y[rows])
    width = level.max() + 2
    cells, first, cell, sizes = np.unique(
        site * width + level, return_index=True, return_inverse=True, return_counts=True
    )
    # Where chance fills a cell twice, it is at least as likely to fill the next one once. McNemar's test.
    tied = np.bincount(site)[site[first]] > 1
    repeated = sizes > 1
    crowded = tied & (np.isin(cells + 1, cells) | np.isin(cells + width, cells))
    if repeated.sum() - crowded.sum() <= _SURE * np.sqrt(np.sum(repeated != crowded)):
        return Copies(counts, weights)

    counts[rows] = sizes[cell]
    distinct = np.zeros_like(weights)
    distinct[rows[first]] = np.bincount(cell, weights[rows]) / sizes
    return Copies(counts, distinct)


def _ranks(table: np.ndarray) -> np.ndarray:
    """Each row's place among the distinct rows, in sorted order."""
    order = np.lexsort(table.T)
    ordered = table[order]
    ranks = np.zeros(len(table), np.int64)
    ranks[order[1:]] = np.cumsum(np.any(ordered[1:] != ordered[:-1], axis=1))
    return ranks
