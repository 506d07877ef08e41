"""How many parameters absorbed categories count for. These are fixest's default rules."""

import numpy as np

from ..solvers.absorbed.projection import Categories


def count_levels(categories: Categories) -> list[int]:
    """How many levels of each category have a row."""
    return [int(np.count_nonzero(np.bincount(codes))) for codes in categories.codes]


def parameters(levels: list[int]) -> int:
    """The categories share one intercept. Any other overlap is not sought, which errs on the safe side."""
    return 1 + sum(count - 1 for count in levels)


def inflation(categories: Categories, levels: list[int], groups: np.ndarray | None, spare: int) -> float:
    """The factor on a sandwich's root for the noise that the effects took. `spare` is rows less slopes.

    A category that is nested in the clusters takes nothing from a cluster's sum of scores, so it is left out.
    """
    if groups is not None:
        ways = groups.reshape(len(groups), -1).T[:2]
        nested = [any(_is_nested(codes, way) for way in ways) for codes in categories.codes]
        levels = [count for count, within in zip(levels, nested, strict=True) if not within]
    left = spare - parameters(levels)
    if left <= 0:
        return np.nan
    return (spare / left) ** 0.5


def _is_nested(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each level lies in one group."""
    group_of = np.zeros(codes.max() + 1, groups.dtype)
    group_of[codes] = groups
    return np.array_equal(group_of[codes], groups)
