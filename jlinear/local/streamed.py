"""A fixed-τ local fit to rows that do not fit in memory. Each stage of the direct method is one pass."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._core.streams import Stream
from . import inputs
from .moments import Rows
from .regression import LocalFit, describe
from .settings import Settings
from .smoother import Sites, Smoother, fit_directly, response_level, restore
from .tiles import Tiles

# Rows are sorted and tiled about this many entries at a time.
_PIECE = 2**19


def fit_streamed(stream: Stream, queries: np.ndarray, tau: Any, settings: Settings) -> LocalFit:
    """The fit at each query, (q, d). One pass finds the rows' bounds, and more follow for each batch."""
    dtype, corners = stream.dtype, None
    for chunk in stream:
        weights = np.ones(1) if chunk.weights is None else chunk.weights
        parts = inputs.columns(chunk.X), inputs.columns(chunk.y), weights
        parts = parts if corners is None else jax.tree.map(lambda *both: np.concatenate(both), parts, corners)
        corners = tuple(np.stack([part.min(axis=0), part.max(axis=0)]) for part in parts)
    assert corners is not None
    origin, level = inputs.origin_of(corners[0], dtype), response_level(*corners[1]).astype(dtype)
    heaviest, scale = dtype.type(corners[2][1]), np.ones(queries.shape[1], dtype)
    smoother = Smoother(Sites(inputs.shift(corners[0], origin, dtype), None, scale), settings, tau)

    def tiles_of(piece: Any) -> Tiles:
        x, y = (
            inputs.shift(inputs.columns(piece.X), origin, dtype),
            inputs.shift(inputs.columns(piece.y), level, dtype),
        )
        # Padding moves into the rows' box, where it stretches no tile.
        x = np.clip(x, smoother.frame.low, smoother.frame.high)
        rows = Rows(x, x, y, (piece.weights / heaviest).astype(dtype), y[:, :0])
        return Smoother(Sites(x, None, scale), settings, tau).tiles(rows)

    def over_rows(stage: Callable[[Tiles], Any], merge: Callable[[Any], Any]) -> Any:
        pieces = stream.pieces(1 << (_PIECE // queries.shape[1]).bit_length() - 1, np.dtype(float))
        parts = (jax.device_get(stage(tiles_of(piece))) for piece in pieces)
        return functools.reduce(lambda *two: merge(jax.tree.map(lambda *p: np.stack(p), *two)), parts)

    y = corners[1].astype(dtype)
    located, like = smoother.locate(inputs.shift(queries, origin, dtype)), Rows(None, None, y, None, y[:, :0])
    solution = restore(fit_directly(over_rows, smoother.frame, like, located, None, False), level, heaviest)
    return describe(solution.coefficients, solution.status, queries.astype(dtype), settings.degree)
