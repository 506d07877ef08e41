"""Local likelihood at many queries on a line, from fits at a few.

The fit is a smooth function of the query and of its bandwidth. So a stretch of queries is fitted at Chebyshev
nodes, and the others are read off. A few real queries are fitted too, as a check. A stretch that fails it is
halved, until it is so short that its queries are fitted one by one.
"""

from collections.abc import Callable

import jax
import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from .._core.status import Status
from .batches import split, take
from .geometry import Geometry, Queries

# From queries to their polynomials (q, terms, r) in x − query, and their statuses.
Fitter = Callable[[Queries], tuple[np.ndarray, np.ndarray]]

_ALONG, _ACROSS, _CHECKS = 20, 3, 4  # nodes in x, nodes in the radius, and real queries
_TOLERANCE = {"float32": 1e-4, "float64": 2e-7}  # in θᵀx. The other terms get ten times that, in bandwidths.
_SMOOTH = Status.OK, Status.ONE_CLASS, Status.SEPARATED
_FEW_PAIRS = 2**18


def suits(queries: Queries, rows: int) -> bool:
    """Whether the queries are many, and lie on a line."""
    q, d = queries.x.shape
    return d == 1 and queries.coordinates is None and queries.number is None and rows * q >= _FEW_PAIRS


def along_a_line(
    fit: Fitter, geometry: Geometry, queries: Queries, rows: int, rough: Fitter | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`fit(queries)`, more quickly where that `suits`. A `rough` fit serves the nodes, but not the checks."""
    if not suits(queries, rows):
        return fit(queries)
    q = len(queries.x)
    order, radius = (
        np.argsort(queries.x[:, 0]),
        np.ones(q) if queries.radius is None else queries.radius[:, 0],
    )
    bandwidth = np.clip(geometry.tau * radius[order], np.finfo(float).tiny ** 0.5, None)
    reach = 3 if geometry.kernel.separable else 0.4 * min(geometry.kernel.support, 4)
    travelled = np.cumsum(np.minimum(np.diff(queries.x[order, 0]) / bandwidth[1:] / reach, 1)).astype(int)
    pending = np.split(order, np.flatnonzero(np.diff(travelled, prepend=0)) + 1)
    nodes, parts, singly = _ALONG * (1 if queries.radius is None else _ACROSS), [], []
    while pending:
        stretches = []
        for index in pending:
            if len(index) > 2 * nodes and np.ptp(queries.x[index]) > 0 and radius[index].min() > 0:
                stretches.append(_Stretch(index, take(queries, index), geometry))
            else:
                singly.append(index)
        if not stretches:
            break
        at_nodes = (rough or fit)(jax.tree.map(lambda *each: np.vstack(each), *(s.nodes for s in stretches)))
        at_checks = fit(take(queries, np.concatenate([s.index[s.checked] for s in stretches])))
        found, pending = (split(at_nodes, nodes), split(at_checks, _CHECKS)), []
        for k, stretch in enumerate(stretches):
            if read := stretch.read(*map(np.concatenate, zip(*take(found, k), strict=True))):
                parts.append((stretch.index, *read))
            else:
                pending += np.array_split(stretch.index, 2)
    if singly:
        parts.append((rest := np.concatenate(singly), *fit(take(queries, rest))))
    index, values, status = map(np.concatenate, zip(*parts, strict=True))
    return take((values, status), np.argsort(index))


class _Stretch:
    """Queries in order. Each has a place t along them, and its radius a place s about the radii's trend."""

    def __init__(self, index: np.ndarray, queries: Queries, geometry: Geometry) -> None:
        x, dtype = queries.x[:, 0].astype(float), queries.x.dtype
        self.index, self.checked = index, np.linspace(0, len(x) - 1, _CHECKS).astype(int)
        self.unit = float(geometry.tau[0]) * (1 if queries.radius is None else queries.radius.min())
        self.unit = min(self.unit, float(geometry.high[0] - geometry.low[0]))
        middle, half = x[0] / 2 + x[-1] / 2, x[-1] / 2 - x[0] / 2
        at = np.repeat(middle + half * chebpts1(_ALONG), 1 if queries.radius is None else _ACROSS).astype(
            dtype
        )
        # The nodes' places are taken after rounding, which moves them where x is a timestamp.
        t, radii = (np.concatenate([at, x]) - middle) / half, None
        self.basis = chebvander(t, _ALONG - 1)[:, :, None]
        if queries.radius is not None:
            radius = np.log(queries.radius[:, 0].astype(float))
            trend = radius[0] + (radius[-1] - radius[0]) * (t + 1) / 2
            off = radius - trend[len(at) :]
            level, spread = off.min() / 2 + off.max() / 2, np.ptp(off) / 2 + 1e-9
            s = np.concatenate([np.tile(chebpts1(_ACROSS), _ALONG), (off - level) / spread])
            self.basis = self.basis * chebvander(s, _ACROSS - 1)[:, None]
            self.checked[[0, -1]] = off.argmin(), off.argmax()
            radii = np.exp(trend + level + spread * s)[: len(at), None].astype(dtype)
        self.nodes = Queries(at[:, None], None, radii)

    def read(self, values: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The fit at every query from those at the nodes and the checks, or None if that is in doubt."""
        if status[0] not in _SMOOTH or (status != status[0]).any() or not np.isfinite(values).all():
            return None
        count, basis = len(values) - _CHECKS, self.basis.reshape(len(self.basis), -1)
        series = np.linalg.lstsq(basis[:count], values[:count].reshape(count, -1))[0]
        found = np.einsum("qk,kc->qc", basis[count:], series).reshape(-1, *values.shape[1:])
        tail = series.reshape(_ALONG, -1, *values.shape[1:])[-3:]
        error = np.maximum(np.abs(found[self.checked] - values[count:]).max(0), np.abs(tail).max(axis=(0, 1)))
        scales = np.append(1, self.unit ** np.arange(1, len(error)) / 10)
        if (error * scales[:, None] > _TOLERANCE[values.dtype.name]).any():
            return None
        return found.astype(values.dtype), np.repeat(status[:1], len(found))
