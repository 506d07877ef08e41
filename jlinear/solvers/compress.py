"""Least squares sees its rows only through a few equivalent ones: the R of their QR factorisation."""

import operator

import jax
import numpy as np

from .._core.blocks import Rows
from .._core.precision import namespace
from .._core.sparse import dense_blocks
from .inputs import check_columns
from .optimum import Fit

_BLOCK_ENTRIES = 2**22  # that are made dense at a time, which is 32 MiB


def compress(rows: Rows) -> Rows:
    """At most one more row than there are columns, with the same J_l at every θ."""
    xp = namespace(rows)
    y = rows.y
    if rows.offset is not None:
        y = y - rows.offset
    both = xp.column_stack([rows.X, y])
    if rows.weights is not None:
        both = xp.sqrt(rows.weights)[:, None] * both
    R = xp.linalg.qr(both, mode="r")
    return Rows(R[:, :-1], R[:, -1])


def compress_blocks(rows: Rows, intercept: bool) -> Rows:
    """`compress` in float64 for concrete rows, whose X may be sparse. An intercept gets a column."""
    check_columns(rows.X)
    columns = rows.X.shape[1]
    targets = jax.tree.map(lambda array: np.asarray(array, float), rows._replace(X=None))
    seen = Rows(np.zeros((0, columns + intercept)), np.zeros(0))
    for place, X in dense_blocks(rows.X, max(4 * columns, _BLOCK_ENTRIES // columns)):
        block = jax.tree.map(operator.itemgetter(place), targets)
        design = np.hstack([np.ones((len(X), int(intercept))), X])
        seen = compress(stack(seen, compress(block._replace(X=design))))
    return seen


def rows_of(fit: Fit) -> Rows:
    """Such rows, from the curvature of a finished fit of full rank and no prior."""
    R = np.linalg.inv(fit.factor)
    return Rows(np.vstack([R, 0 * R[0]]), np.append(R @ fit.theta, np.sqrt(2 * fit.cost)))


def stack(*parts: Rows) -> Rows:
    """Compressed rows, one set after another."""
    return Rows(np.vstack([part.X for part in parts]), np.concatenate([part.y for part in parts]))
