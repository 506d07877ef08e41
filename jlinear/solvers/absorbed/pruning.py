"""Rows that say nothing of the slopes, since an effect of their own fits them exactly.

They are a level's only row, called a singleton, or the rows of a level whose counts are all 0. Leaving some
out may make others. They count in no degrees of freedom, as in fixest and Correia (2015), "Singletons,
cluster-robust standard errors and fixed effects: a bad mix". Their effects are filled in afterwards.
"""

from typing import NamedTuple

import numpy as np

from .projection import Categories

# The log of an expected count of 0. It is finite so that effects can be added, and its exponential is 0.
NO_COUNT = -1000.0


class Pruned(NamedTuple):
    """Rows that were left out together, for their levels of one category."""

    category: int
    rows: np.ndarray
    zeros: bool  # whether they are counts of 0, and not singletons


def prune(
    categories: Categories, used: np.ndarray, counts: np.ndarray | None
) -> tuple[np.ndarray, list[Pruned]]:
    """Which of the `used` rows are left, and the others in the order in which they went."""
    kept = used.copy()
    pruned: list[Pruned] = []

    def leave_out(category: int, levels: np.ndarray, zeros: bool) -> None:
        if not levels.any():
            return
        rows = np.flatnonzero(kept & levels[categories.codes[category]])
        kept[rows] = False
        pruned.append(Pruned(category, rows, zeros))

    while True:
        before = len(pruned)
        for category, (codes, size) in enumerate(zip(*categories, strict=True)):
            rows = np.bincount(codes, kept, size)
            if counts is not None:
                zeros = (rows > 0) & (np.bincount(codes, kept * counts, size) == 0)
                leave_out(category, zeros, zeros=True)
                rows[zeros] = 0
            leave_out(category, rows == 1, zeros=False)
        if len(pruned) == before:
            return kept, pruned


def fill_in(
    categories: Categories, pruned: list[Pruned], effects: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """The effects, with those of the pruned levels set so that no row's total is above what is `wanted`.

    A singleton's total is then just that. The last to go comes first, since it may share a level with the
    others.
    """
    effects = effects.copy()
    for category, rows, _ in reversed(pruned):
        own = categories.split(effects)[category]
        levels = categories.codes[category][rows]
        own[levels] = 0
        gaps = wanted[rows] - categories.of_rows(rows).total(effects)
        own[levels] = np.inf
        np.minimum.at(own, levels, gaps)
    return effects
