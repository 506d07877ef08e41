"""Least squares sees its rows only through a few equivalent ones: the R of their QR factorisation."""

from typing import Any

import numpy as np

from .._core.blocks import Rows
from .._core.precision import namespace
from .optimum import Fit


def compress(rows: Rows) -> Rows:
    """At most one more row than there are columns, with the same J_l at every θ."""
    xp = namespace(rows)
    both = xp.column_stack([rows.X, rows.y if rows.offset is None else rows.y - rows.offset])
    both = both if rows.weights is None else xp.sqrt(rows.weights)[:, None] * both
    R = xp.linalg.qr(both, mode="r")
    return Rows(R[:, :-1], R[:, -1])


def rows_of(fit: Fit) -> Rows:
    """Such rows, from the curvature of a finished fit of full rank and no prior."""
    R = np.linalg.inv(fit.factor)
    return Rows(np.vstack([R, 0 * R[0]]), np.append(R @ fit.theta, np.sqrt(2 * fit.cost)))


def stack(*parts: Any) -> Rows:
    """Compressed rows, one set after another."""
    return Rows(np.vstack([part.X for part in parts]), np.concatenate([part.y for part in parts]))
