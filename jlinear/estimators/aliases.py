"""Which results a fit of less than full rank determines.

Among the fitted rows, each aliased column is a combination of the others. θᵀx is determined just where x
obeys the same combinations. Elsewhere it would depend on which columns were given up.
"""

from typing import NamedTuple

import numpy as np

_BLOCK_ROWS = 2**14
# How far a row may stray from a combination, as a share of its size. Slopes are differenced, so it is loose.
_TOLERANCE = 1e-5


class Aliases(NamedTuple):
    """How the aliased columns follow from the others, with each column in units of its `scale`."""

    lost: np.ndarray  # (columns,): which are aliased
    origin: np.ndarray  # a fitted row if there is an intercept, and otherwise 0
    scale: np.ndarray
    combinations: np.ndarray  # (kept, lost)
    slack: np.ndarray  # (lost,): how far the fitted rows stray from them

    def undetermined(self, X: np.ndarray) -> np.ndarray:
        """For each row, whether the data leave θᵀx open."""
        return self.undetermined_change(X - self.origin)

    def undetermined_change(self, changes: np.ndarray) -> np.ndarray:
        """For each change of x, whether the data leave the change of θᵀx open."""
        scaled = changes / self.scale
        size = np.abs(scaled).max(axis=1, keepdims=True)
        return (self._gaps(scaled) > _TOLERANCE * size + 2 * self.slack).any(axis=1)

    def _gaps(self, scaled: np.ndarray) -> np.ndarray:
        return np.abs(scaled[:, self.lost] - scaled[:, ~self.lost] @ self.combinations)


def lost_columns(aliased: np.ndarray, intercept: bool) -> np.ndarray:
    """Which columns of X have an aliased coefficient. `aliased` has θ's shape."""
    return np.asarray(aliased.reshape(len(aliased), -1)[int(intercept) :].any(axis=1))


def find_aliases(X: np.ndarray, weights: np.ndarray | None, lost: np.ndarray, intercept: bool) -> Aliases:
    """Regress the `lost` columns of X on the others, over the rows that have weight."""
    if weights is not None and not weights.all():
        X = X[weights > 0]
    origin = X[0].astype(float) * intercept
    scale = np.maximum(X.max(axis=0) - origin, origin - X.min(axis=0))
    scale[scale == 0] = 1
    blocks = np.array_split(X, len(X) // _BLOCK_ROWS + 1)

    products = np.zeros((np.sum(~lost), len(lost)))
    for block in blocks:
        scaled = (block - origin) / scale
        products += scaled[:, ~lost].T @ scaled
    combinations = np.linalg.lstsq(products[:, ~lost], products[:, lost])[0]

    aliases = Aliases(lost, origin, scale, combinations, np.zeros(lost.sum()))
    slack = np.max([aliases._gaps((block - origin) / scale).max(axis=0) for block in blocks], axis=0)
    return aliases._replace(slack=slack)
