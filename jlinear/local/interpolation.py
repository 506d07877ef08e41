"""Local likelihood at many queries on a line, from fits at a few.

The fit is a smooth function of the query and of its bandwidth. So a stretch of queries is fitted at Chebyshev
nodes, and the others are read off. A few real queries are fitted too, as a check. A stretch that fails it is
halved, until it is so short that its queries are fitted one by one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebpts1, chebvander

from .._core import flow
from .._core.compiled import jit
from .._core.flow import fetched
from .._core.sorting import order_of
from .._core.status import Status
from .._core.types import Numbers
from . import polynomial
from .batches import Order, in_batches, power_of_two, split, take
from .geometry import Geometry, Queries

_ALONG = 20  # nodes in x
_ACROSS = 3  # nodes in the radius, where each query has its own
_CHECKS = 4
_TAIL = 3  # last terms of the series, which must be as small as the error allowed
_TOLERANCE = {"float32": 1e-4, "float64": 2e-7}  # in θᵀx. The other terms get ten times that, in bandwidths.
_SMOOTH = Status.OK, Status.ONE_CLASS, Status.SEPARATED
_READ_TOGETHER = 2**12


class Optima(NamedTuple):
    coefficients: Numbers  # (q, terms, columns) of the polynomials in x − query
    status: Numbers


# From queries, and flags for those that are wanted.
Fitter = Callable[[Queries, Numbers | None], Optima]


class Fitters(NamedTuple):
    """Three ways to the same fits. Each may be slower and more exact than the one before."""

    nodes: Fitter
    checks: Fitter
    others: Fitter  # for the queries that no stretch serves


class _Stretches(NamedTuple):
    """Runs of the sorted queries. Each query has a place t along its run, and its radius a place s."""

    middle: Array  # of x
    half: Array
    level: Array  # log radius = level + slope · t + spread · s
    slope: Array
    spread: Array

    def places(self, queries: Queries) -> tuple[Array, Array]:
        t = (queries.x[:, 0] - self.middle) / self.half
        return t, (_log_radius(queries) - self.level - self.slope * t) / self.spread


class _Round(NamedTuple):
    fits: Optima
    pending: Numbers
    size: Numbers  # how many queries a stretch has


def along_a_line(fit: Fitters, geometry: Geometry, queries: Queries, zeros: Optima) -> Optima:
    """The fits at all the queries, from as few as will do."""
    q = len(queries.x)
    order, back, everything = fetched(_sort(queries.x[:, 0]))
    ordered = take(queries, order)
    shortest = power_of_two(2 * _ALONG * _across(queries))

    def one_round(state: _Round) -> _Round:
        stretches, tried, nodes, checks = fetched(
            _plan(geometry, ordered, state.pending, state.size, shortest)
        )
        if fit.nodes is fit.checks:
            # One call keeps a traced program small.
            found = fit.nodes(*fetched(_joined(nodes, checks, tried)))
            at_nodes = take(found, slice(len(nodes.x)))
            at_checks = take(found, slice(len(nodes.x), None))
        else:
            at_nodes = fit.nodes(nodes, tried.repeat(len(nodes.x) // len(tried)))
            at_checks = fit.checks(checks, tried.repeat(_CHECKS))
        series, passed = fetched(_judge(geometry, stretches, checks, at_nodes, at_checks, tried))
        stretch, read = fetched(_members(passed, state.pending, state.size))
        fits = in_batches(
            _read, (stretches, series), (ordered, stretch), _read_size, state.fits, Order.of(read)
        )
        return _Round(fits, state.pending & ~read, state.size // 2)

    start = _Round(zeros, everything, np.int32(power_of_two(q)))
    rounds = max(power_of_two(q) // shortest, 1).bit_length()
    fits, pending, _ = flow.repeat(one_round, start, rounds, lambda _, state: state.pending.any())
    return take(jax.tree.map(lambda read, fitted: read + fitted, fits, fit.others(ordered, pending)), back)


def _read_size() -> int:
    return _READ_TOGETHER


def _across(queries: Queries) -> int:
    if queries.radius is None:
        return 1
    return _ACROSS


def _log_radius(queries: Queries) -> Array:
    if queries.radius is None:
        return jnp.zeros_like(queries.x[:, 0])
    return jnp.log(jnp.maximum(queries.radius[:, 0], jnp.finfo(queries.x.dtype).tiny))


@jit(light=True)
def _sort(x: Array) -> tuple[Array, Array, Array]:
    """The order of x, its inverse, and a flag for each entry."""
    order = order_of(x)
    return (
        order,
        jnp.zeros_like(order).at[order].set(jnp.arange(len(x), dtype=jnp.int32)),
        jnp.ones(len(x), bool),
    )


@jit(static_argnums=4, light=True)
def _plan(
    geometry: Geometry, queries: Queries, pending: Array, size: Array, shortest: int
) -> tuple[_Stretches, Array, Queries, Queries]:
    """The stretches of `size` queries, which of them are worth trying, and their nodes and checks."""
    geometry, queries = jax.lax.stop_gradient((geometry, queries))
    q = len(pending)
    dtype = queries.x.dtype
    count = -(-q // shortest)
    number = jnp.arange(count, dtype=jnp.int32)
    first = size * jnp.minimum(number, (q - 1) // size)
    length = jnp.minimum(size, q - first)
    start = take(queries, first)
    end = take(queries, first + length - 1)

    half = (end.x - start.x)[:, 0] / 2
    rise = _log_radius(end) - _log_radius(start)
    ones = jnp.ones(count, dtype)
    trend = _Stretches(
        start.x[:, 0] + half, jnp.where(half > 0, half, 1), _log_radius(start) + rise / 2, rise / 2, ones
    )
    stretch = jnp.arange(q, dtype=jnp.int32) // size
    _, off = take(trend, stretch).places(queries)
    below = (0 * ones).at[stretch].min(off)
    above = (0 * ones).at[stretch].max(off)
    # Nodes that lay closer than this would give a derivative in the radius few digits.
    spread = jnp.maximum((above - below) / 2, jnp.finfo(dtype).eps ** 0.25)
    stretches = trend._replace(level=trend.level + (above + below) / 2, spread=spread)

    narrowest = geometry.tau[0] * jnp.exp(trend.level - jnp.abs(trend.slope) + below)
    # in bandwidths
    if geometry.kernel.separable:
        reach = 4.0
    else:
        reach = 0.5 * min(geometry.kernel.support, 4)
    tried = (number == first // size) & take(pending, first) & (half > 0) & (2 * half <= reach * narrowest)

    t, s = (axis.ravel().astype(dtype)[None] for axis in np.meshgrid(*_nodes(queries), indexing="ij"))
    middle, half, level, slope, spread = (leaf[:, None] for leaf in stretches)
    radius = None
    if queries.radius is not None:
        radius = jnp.exp(level + slope * t + spread * s).reshape(-1, 1)
    nodes = Queries((middle + half * t).reshape(-1, 1), None, radius)
    checked = first[:, None] + (length[:, None] - 1) * np.arange(_CHECKS, dtype=np.int32)[None] // (
        _CHECKS - 1
    )
    return stretches, tried, nodes, take(queries, checked.ravel())


@jit(light=True)
def _joined(nodes: Queries, checks: Queries, tried: Array) -> tuple[Queries, Array]:
    wanted = jnp.concatenate([tried.repeat(len(nodes.x) // len(tried)), tried.repeat(_CHECKS)])
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), nodes, checks), wanted


def _nodes(queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    return chebpts1(_ALONG), chebpts1(_across(queries))


@jit(light=True)
def _judge(
    geometry: Geometry,
    stretches: _Stretches,
    checks: Queries,
    at_nodes: Optima,
    at_checks: Optima,
    tried: Array,
) -> tuple[Optima, Array]:
    """Each stretch's Chebyshev series (along, across, terms, columns) and status, and whether it passes."""
    count = len(tried)
    dtype = checks.x.dtype
    at_nodes = split(at_nodes, len(at_nodes.status) // count)
    status = at_nodes.status[:, 0]
    statuses = jnp.hstack([at_nodes.status, split(at_checks.status, _CHECKS)])
    passed = (
        tried & jnp.all(statuses == status[:, None], axis=1) & jnp.isin(status, np.array(_SMOOTH, np.int32))
    )

    values = at_nodes.coefficients.reshape(count, _ALONG, -1, *at_checks.coefficients.shape[1:])
    along, across = (np.linalg.inv(chebvander(x, len(x) - 1)).astype(dtype) for x in _nodes(checks))
    values = jnp.where(passed[:, None, None, None, None], values, 0)
    series = Optima(jnp.einsum("ai,bj,nijtc->nabtc", along, across, values, precision="highest"), status)

    stretch = jnp.arange(count * _CHECKS, dtype=jnp.int32) // _CHECKS
    read = _read((stretches, series), (checks, stretch), None).coefficients
    misses = jnp.abs(split(read - at_checks.coefficients, _CHECKS)).max(axis=1)
    error = jnp.maximum(misses, jnp.abs(series.coefficients[:, -_TAIL:]).max(axis=(1, 2)))
    unit = jnp.minimum(geometry.tau * jnp.exp(stretches.level), geometry.high - geometry.low)
    leeway = np.where(np.arange(geometry.terms) == 0, 1, 10).astype(dtype)[None, :]
    allowed = _TOLERANCE[dtype.name] * leeway / polynomial.monomials(unit[None], geometry.degree).T
    return series, passed & jnp.all(error <= allowed[:, :, None], axis=(1, 2))


@jit(light=True)
def _members(passed: Array, pending: Array, size: Array) -> tuple[Array, Array]:
    """Each query's stretch, and whether that has passed."""
    stretch = jnp.arange(len(pending), dtype=jnp.int32) // size
    return stretch, take(passed, stretch)


@jit(light=True)
def _read(shared: tuple[_Stretches, Optima], batch: tuple[Queries, Array], real: Array | None) -> Optima:
    queries, stretch = batch
    stretches, series = take(shared, stretch)
    t, s = stretches.places(queries)
    basis = _chebyshev(t, _ALONG)[:, :, None] * _chebyshev(s, _across(queries))[:, None, :]
    return series._replace(coefficients=jnp.sum(basis[..., None, None] * series.coefficients, axis=(1, 2)))


def _chebyshev(t: Array, count: int) -> Array:
    """T₀(t), T₁(t), … along a last axis."""

    def step(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        this, following = pair
        return (following, 2 * t * following - this), this

    return jax.lax.scan(step, (jnp.ones_like(t), t), length=count)[1].T
