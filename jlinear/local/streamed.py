"""A fixed-τ local fit to rows that do not fit in memory. Each sum over the rows is one pass."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._core.streams import Stream
from . import chain, inputs
from .batches import pad, padded_length, take
from .geometry import Points, Queries, Sample
from .methods.exact import EXACT
from .methods.tiled import TILED
from .methods.tiles import make_tiles
from .regression import LocalFit, describe
from .settings import Settings
from .smoother import Smoother, response_level

# Rows are sorted and tiled about this many entries at a time.
_PIECE = 2**19


def fit_streamed(
    stream: Stream, asked: inputs.Asked, smoothing: inputs.Smoothing, settings: Settings
) -> LocalFit:
    """The fit at each query. One pass finds the rows' bounds, and more follow for each batch of queries."""
    dtype, corners, (q, d) = stream.dtype, None, asked.x.shape
    for chunk in stream:
        weights = np.ones(1) if chunk.weights is None else chunk.weights
        parts = inputs.columns(chunk.X), inputs.columns(chunk.y), weights
        parts = parts if corners is None else jax.tree.map(lambda *both: np.concatenate(both), parts, corners)
        corners = tuple(np.stack([part.min(axis=0), part.max(axis=0)]) for part in parts)
    assert corners is not None
    origin = inputs.origin_of(corners[0], dtype)
    scales = chain.Scales(response_level(*corners[1]).astype(dtype), dtype.type(corners[2][1]))
    box, ridge = Points(inputs.shift(corners[0], origin, dtype), None), smoothing.ridge
    ridge = None if ridge is None else ridge / scales.weight
    geometry = Smoother.of(box, settings, np.ones(d, dtype), smoothing.tau, ridge).geometry
    queries = pad(
        Queries(inputs.shift(asked.queries.x, origin, dtype), None, asked.queries.radius), padded_length(q)
    )

    def prepared(piece: Any) -> tuple:
        x, y = (
            inputs.shift(inputs.columns(a), by, dtype)
            for a, by in [(piece.X, origin), (piece.y, scales.level)]
        )
        # Padding moves into the rows' box, where it stretches no tile.
        x, weights = np.clip(x, geometry.low, geometry.high), np.minimum(piece.weights / scales.weight, 1)
        rows = Sample(x, None, y, weights.astype(dtype), y[:, :0])
        return rows, make_tiles(geometry, rows, queries, None)

    def over_rows(stage: Callable[..., Any], *args: Any, merge: Callable | None = None) -> Any:
        def combine(*two: Any) -> Any:
            if merge is None:
                return jax.tree.map(lambda a, b: a + b, *two)
            return merge(jax.tree.map(lambda *both: jax.numpy.stack(both), *two))

        pieces = stream.pieces(
            min(1 << (_PIECE // d).bit_length() - 1, padded_length(stream.count)), np.dtype(float)
        )
        return functools.reduce(
            combine, (jax.block_until_ready(stage(*prepared(piece), *args)) for piece in pieces)
        )

    y = corners[1].astype(dtype)
    methods = (EXACT,) if settings.method == "exact" else (TILED, EXACT)
    like, live = Sample(None, None, y, None, y[:, :0]), np.arange(len(queries.x)) < q
    fit = take(chain.settle(methods, geometry, scales, like, queries, live, over_rows), slice(q))
    return describe(fit.coefficients, fit.status, asked.x.astype(dtype), d, settings.degree)
