"""Rows with a neighbourhood: the linear map from responses to their fits at any queries."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.precision import Numbers, namespace
from . import chain
from .batches import pad, padded_length, take
from .equations import Polynomials
from .geometry import Geometry, Points, Queries, Sample
from .neighbours import kth_distance
from .settings import Settings

# Up to this many rows may far outweigh the others at little cost in speed, where all are on one device.
HEAVY_ROWS = 8


class Smoother(NamedTuple):
    """Where the rows lie, and how they are weighted at a query."""

    points: Points
    settings: Settings
    geometry: Geometry
    number: Numbers | None  # each row's place, where that matters, and −1 for one that only pads a shard

    @classmethod
    def of(
        cls,
        points: Points,
        settings: Settings,
        scale: Numbers,
        tau: Numbers | None,
        ridge: Numbers | None = None,
        axes: tuple[str, ...] = (),
        number: Numbers | None = None,
    ) -> "Smoother":
        """Each coordinate's bandwidth is `scale` times `tau`, or else is set by `settings.neighbours`."""
        dtype = points.x.dtype
        tau = _typical_length(points.at, scale, axes) if tau is None else tau
        tau = namespace(scale, tau).asarray(scale * tau, dtype)
        (low, high), least, s = bounds(points.x, axes), dtype.type(settings.least_spread), settings
        geometry = Geometry(
            tau, low, high, least, ridge, None, None, s.degree, s.kernel, s.leave_out, s.causal, axes
        )
        return cls(points, settings, geometry, number)

    def unmasked(self) -> "Smoother":
        """The smoother whose queries see every row."""
        return self._replace(geometry=dataclasses.replace(self.geometry, leave_out=False, causal=False))

    def for_values(self) -> "Smoother":
        """The smoother whose variances are those of the values, and not of a slope."""
        return self._replace(geometry=dataclasses.replace(self.geometry, target=0))

    def locate(self, queries: Points | Queries) -> Queries:
        """Queries with the radii that a span gives them."""
        queries, k = Queries(*queries), self.settings.neighbours
        if not k:
            return queries
        if self.geometry.causal:
            counts = self.settings.causal_neighbours(queries.x.shape[1])
            k = namespace(queries).asarray(np.maximum(counts, 1).astype(np.int32))[queries.number]
        radius = kth_distance(self.geometry, self.points.at, self.number, queries, k) * self.settings.stretch
        return queries._replace(radius=radius[:, None].astype(queries.x.dtype))

    def sample(self, y: Numbers, weights: Numbers, noise: Numbers | None = None) -> Sample:
        """The rows with these columns. Host data are padded with weightless rows."""
        masked = self.geometry.leave_out or self.geometry.causal
        rows = Sample(
            self.points.x,
            self.points.coordinates,
            y,
            weights,
            y[:, :0] if noise is None else noise,
            self.number if masked else None,
        )
        if not isinstance(rows.x, np.ndarray):
            return rows
        length = padded_length(len(y))
        return pad(rows._replace(weights=None), length)._replace(weights=pad(weights, length, "constant"))

    def fit(
        self, queries: Queries, y: Numbers, weights: Numbers, noise: Numbers | None = None
    ) -> Polynomials:
        """The fit of each column of y at each query. Without neighbours, only the status has a meaning."""
        geometry, q = self.geometry, len(queries.x)
        columns = 1 + y.shape[1] + (0 if noise is None else noise.shape[1])
        methods = chain.choose(self.settings.method, geometry, len(y), columns, queries)
        apart = len(methods) > 1 and len(y) > HEAVY_ROWS and not geometry.axes
        apart = apart and (
            weights.max() > 100 * weights.mean() if namespace(weights) is np else self.settings.weighted
        )
        heavy, unit = _heavy_rows(weights) if apart else (None, bounds(weights[:, None], geometry.axes)[1][0])

        scales = chain.Scales(response_level(*bounds(y, geometry.axes)), _at_least(unit))
        rows = self.sample(y - scales.level[None, :], weights / scales.weight, noise)
        if heavy is not None:
            heavy = take(rows, heavy)
            heavy = heavy._replace(weights=namespace(heavy).where(heavy.weights > 1, heavy.weights, 0))
        ridge = None if geometry.ridge is None else geometry.ridge / scales.weight
        geometry = dataclasses.replace(geometry, heavy=heavy, ridge=ridge)
        if not isinstance(queries.x, np.ndarray):
            return chain.settle(
                methods, geometry, scales, rows, queries, jax.lax.optimization_barrier(jnp.ones(q, bool))
            )
        length = padded_length(q)
        return take(
            chain.settle(methods, geometry, scales, rows, pad(queries, length), np.arange(length) < q),
            slice(q),
        )


def bounds(array: Numbers, axes: tuple[str, ...] = ()) -> tuple[Numbers, Numbers]:
    """The least and greatest value in each column, over every device's rows."""
    if namespace(array) is np:  # NumPy is slow to reduce over the long axis of a narrow array.
        return np.array([c.min() for c in array.T]), np.array([c.max() for c in array.T])
    array = jax.lax.stop_gradient(array)
    return jax.lax.pmin(array.min(axis=0), axes), jax.lax.pmax(array.max(axis=0), axes)


def _typical_length(at: Numbers, scale: Numbers, axes: tuple[str, ...]) -> Numbers:
    """A unit for a span's radii in which squared distances stay in range, whatever an outlier does."""
    xp = namespace(at, scale)
    some = at[:: len(at) // 64 + 1] / scale[None, :]
    some = some if xp is np else jax.lax.stop_gradient(some)
    gaps = xp.sort(xp.abs(some - xp.median(some, axis=0, keepdims=True)).max(axis=1))
    length = gaps[(xp.sum(gaps == 0) + len(gaps) - 1) // 2]  # the median of those above 0
    length = length if xp is np else jax.lax.pmax(length, axes)
    return xp.where(length > 0, length, 1)


def response_level(low: Numbers, high: Numbers) -> Numbers:
    """What to subtract from each response so that a large offset costs no digits, and no |y| grows."""
    return namespace(low).clip(0 * low, low, high)


def _at_least(weight: Numbers) -> Numbers:
    """The least power of two that is at least this weight. Dividing by it is exact."""
    xp = namespace(weight)
    mantissa, exponent = xp.frexp(weight)
    return xp.ldexp(xp.ones_like(weight), xp.where(mantissa == 0.5, exponent - 1, exponent))


def _heavy_rows(weights: Numbers) -> tuple[Numbers, Numbers]:
    """The heaviest rows, and a weight that no other exceeds."""
    xp = namespace(weights)
    weights = weights if xp is np else jax.lax.stop_gradient(weights)
    most = weights.max()
    share = (weights / xp.where(most > 0, most, 1)).astype(np.float32)  # XLA selects quickly only in float32.
    count = HEAVY_ROWS + 1
    top = np.argpartition(-share, HEAVY_ROWS)[:count] if xp is np else jax.lax.top_k(share, count)[1]
    # Squared weights must stay finite.
    return top[:-1], xp.maximum(
        1.001 * weights[top[-1]], most * max(np.finfo(weights.dtype).max ** -0.3, 1e-30)
    )
