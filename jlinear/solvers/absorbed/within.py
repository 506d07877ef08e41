"""Weighted least squares on some columns and the absorbed categories."""

from typing import NamedTuple

import jax
import numpy as np

from ..._core import progress
from ..._core.pure import on_host
from ...models.linear import linear
from ..fit import fit
from ..optimum import Fit
from .projection import Categories, Projection

# The categories explain a combination of columns if they leave under this share of its spread. The share is
# well above the error of their own solve.
_EXPLAINED = 1e-9


class Within(NamedTuple):
    """A fit, and the parts that it was made from."""

    fit: Fit  # of the slopes, with its curvature
    effects: np.ndarray
    X: np.ndarray  # the columns less what the categories explain, and 0 where that is everything
    y: np.ndarray
    column_effects: np.ndarray  # (columns, levels): what was taken from each
    spreads: np.ndarray  # the root mean square of each column about its mean
    projection: Projection


def fit_within(
    categories: Categories, X: np.ndarray, y: np.ndarray, weights: np.ndarray, lost: np.ndarray | None = None
) -> Within:
    """Columns are taken in order, after the categories. `lost` marks the aliased ones, if they are known."""
    projection = Projection(categories, weights)
    columns = np.empty(X.shape[::-1])
    column_effects = np.empty((len(columns), sum(categories.sizes)))
    spreads = np.empty(len(columns))
    for j, column in enumerate(columns):
        np.subtract(X[:, j], X[0, j], out=column)  # A column far from 0 keeps its digits.
        spreads[j] = _weighted_sd(column, weights)
        column_effects[j] = projection.effects(column)
        column -= categories.total(column_effects[j])
        column_effects[j, : categories.sizes[0]] += X[0, j]
        progress.report()
    effects = projection.effects(y)
    y = y - categories.total(effects)

    if lost is not None:
        columns[lost] = 0
    noise = _EXPLAINED * spreads * np.sqrt(weights.sum())
    while True:
        found = on_host(fit)(linear, columns.T, y, weights=weights, curvature=True)
        found = jax.tree.map(np.array, found)
        # Each column of the factor is a combination of which the categories leave a length of 1.
        explained = np.linalg.norm(noise[:, None] * found.factor, axis=0) > 1
        if lost is not None or not explained.any():
            break
        columns[np.argmax(explained)] = 0
    effects -= found.theta @ column_effects
    return Within(found, effects, columns.T, y, column_effects, spreads, projection)


def undetermined_direction(
    categories: Categories, X: np.ndarray, weights: np.ndarray, within: Within
) -> tuple[np.ndarray, np.ndarray]:
    """Random slopes and effects, of size about 1 in z, that add nothing to any of these rows.

    The data determine the prediction for a new row just where these add nothing to that row either.
    """
    rng = np.random.default_rng(0)
    effects = rng.standard_normal(sum(categories.sizes))
    slopes = np.zeros(X.shape[1])
    lost = within.fit.aliased
    if lost.any():
        sizes = np.where(within.spreads > 0, within.spreads, np.abs(X[0]) + (X[0] == 0))
        slopes = lost * rng.standard_normal(len(slopes)) / sizes
        left = X @ slopes - categories.total(slopes @ within.column_effects)
        slopes -= within.fit.factor @ (((weights * left) @ within.X) @ within.fit.factor)
        slopes[np.abs(slopes) * sizes < _EXPLAINED] = 0
    taken = within.projection.effects(categories.total(effects))
    return slopes, effects - taken - slopes @ within.column_effects


def _weighted_sd(column: np.ndarray, weights: np.ndarray) -> float:
    total = weights.sum()
    mean = np.einsum("i,i", weights, column) / total
    return float(np.sqrt(max(np.einsum("i,i,i", weights, column, column) / total - mean**2, 0)))
