"""Rows, queries, and the weight of one at the other."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core import platforms
from .._core.precision import Numbers, matmul
from . import polynomial
from .kernels import Kernel


class Points(NamedTuple):
    """Where rows or queries lie."""

    x: Numbers  # (n, d) the predictors
    coordinates: Numbers | None  # (n, e), or None where distance is measured in x

    @property
    def at(self) -> Numbers:
        """The coordinates in which distance is measured."""
        return self.x if self.coordinates is None else self.coordinates


class Sample(NamedTuple):
    """The training set, or some rows of it."""

    x: Numbers
    coordinates: Numbers | None
    y: Numbers  # (m, r) the responses
    weights: Numbers  # (m,) at most 1, except for the few rows of `Geometry.heavy`
    noise: Numbers  # (m, s) columns v, for each of which a fit Σ lᵢyᵢ reports Σ lᵢ²vᵢ
    number: Numbers | None = None  # (m,) each row's place, if some queries may not see it

    @property
    def at(self) -> Numbers:
        return Points(*self[:2]).at

    @property
    def light(self) -> Array:
        """The weights, with none for the heavy rows."""
        return jnp.where(self.weights > 1, 0, self.weights)


class Queries(NamedTuple):
    """Where to fit. One query has no leading axis."""

    x: Numbers
    coordinates: Numbers | None
    radius: Numbers | None = None  # (q, 1) or (q, e): what τ is multiplied by
    number: Numbers | None = None

    @property
    def at(self) -> Numbers:
        return Points(*self[:2]).at


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["tau", "low", "high", "least_spread", "ridge", "heavy", "moves"],
    meta_fields=["degree", "kernel", "leave_out", "causal", "axes", "target"],
)
@dataclasses.dataclass(frozen=True)
class Geometry:
    """All that a method needs besides the rows and the queries."""

    tau: Numbers  # (e,)
    low: Numbers  # (d,) the box that holds the predictors
    high: Numbers
    least_spread: Numbers  # a slope is given up where the weighted SD is below this share of the range
    ridge: Numbers | None
    heavy: Sample | None  # the rows that would swamp a shared sum, and are added to each query apart
    moves: Numbers | None  # (k, e) changes of τ along which to differentiate each fit
    degree: int
    kernel: Kernel
    leave_out: bool
    causal: bool
    axes: tuple[str, ...]  # the mesh axes over which the rows are split
    target: int = 0  # the term whose influence and variance are found: the value, or a slope

    @property
    def terms(self) -> int:
        """How many coefficients a local fit has."""
        return polynomial.count_terms(len(self.low), self.degree)

    def sharpness(self, queries: Queries) -> Array:
        """1 / bandwidth on each axis. At a bandwidth of zero, only rows on the query have weight."""
        tau, huge = jnp.broadcast_to(self.tau, queries.at.shape), jnp.finfo(self.tau.dtype).max ** 0.25
        if queries.radius is None:
            return 1 / tau
        return jnp.where(queries.radius > 0, 1 / jnp.where(queries.radius > 0, queries.radius, 1), huge) / tau

    def bandwidth(self, queries: Queries) -> Array:
        """For each predictor, its bandwidth, or 1 if distance is measured in something else."""
        if queries.coordinates is not None:
            return jnp.ones_like(queries.x)
        tau = jnp.broadcast_to(self.tau, queries.x.shape)
        return tau if queries.radius is None else tau * jnp.where(queries.radius > 0, queries.radius, 1)

    def unit(self, queries: Queries) -> Array:
        """For each predictor, a length over which it varies among a query's neighbours."""
        extent = jnp.broadcast_to(self.high - self.low, queries.x.shape)
        unit = jnp.minimum(extent, self.bandwidth(queries)) if queries.coordinates is None else extent
        return jax.lax.stop_gradient(jnp.where(extent > 0, unit, 1))

    def sees(self, query: Numbers | None, row: Numbers | None) -> Array:
        """Whether queries see rows, from the numbers of each."""
        assert query is not None and row is not None
        return sees(query, row, self.leave_out, self.causal)

    def masked(self, weights: Array, rows: Sample, queries: Queries) -> Array:
        """Kernel weights (rows, queries), with none where a query does not see a row."""
        if rows.number is None or queries.number is None:
            return weights
        return jnp.where(self.sees(queries.number[None, :], rows.number[:, None]), weights, 0)

    def weights(self, rows: Sample, queries: Queries, distances: Callable | None = None) -> Array:
        """The kernel's weight of each row at each query, (rows, queries)."""
        sharpness = self.sharpness(queries)[: 1 if queries.radius is None else None]
        u2 = (distances or squared_distances)(rows.at.T, queries.at.T, sharpness.T)
        return self.masked(self.kernel.of_square(u2), rows, queries)


def sees(query: Numbers, row: Numbers, leave_out: bool, causal: bool) -> Array:
    if causal:
        return jnp.less(row, query) if leave_out else jnp.less_equal(row, query)
    return jnp.not_equal(row, query)


def middle(points: Array) -> Array:
    """The point nearest to the mean of (n, d) points. One far point cannot drag it away from the others."""
    points = jax.lax.stop_gradient(points)
    return points[jnp.argmin(jnp.abs(points - points.mean(axis=0, keepdims=True)).sum(axis=1))]


def plain_distances(rows: Array, queries: Array, sharpness: Array) -> Array:
    """u² for rows (e, R) and queries (e, Q), as (R, Q). Subtracting first keeps the digits of timestamps."""
    far = jnp.finfo(rows.dtype).max ** 0.45
    if len(rows) <= 12:
        each = zip(rows, queries, sharpness, strict=True)
        u2 = sum(((r[:, None] - q[None, :]) * s[None, :]) ** 2 for r, q, s in each)
    else:
        u2 = jnp.sum(((rows[:, :, None] - queries[:, None, :]) * sharpness[:, None, :]) ** 2, axis=0)
    return jnp.minimum(u2, far**2)


def expand(rows: Array, queries: Array, sharpness: Array) -> tuple[Array, Array]:
    """Two matrices, of which `left.T @ right` is u², as s²a² − 2 s²ab + s²b² about the queries' middle."""
    centre, far = middle(queries.T)[:, None], jnp.finfo(rows.dtype).max ** 0.24
    shared = sharpness.shape[1] == 1
    unit = sharpness if shared else jax.lax.stop_gradient(sharpness.min(axis=1, keepdims=True))
    a, b = (jnp.clip((points - centre) * unit, -far, far) for points in (rows, queries))
    s2 = jnp.ones_like(b[:1]) if shared else (sharpness / unit) ** 2
    squares = jnp.sum(a**2, axis=0) if shared else a**2
    return jnp.vstack([squares, a, jnp.ones_like(a[0])]), jnp.vstack(
        [s2, -2 * s2 * b, jnp.sum(s2 * b**2, axis=0)]
    )


@jax.custom_jvp
def squared_distances(rows: Array, queries: Array, sharpness: Array) -> Array:
    """`plain_distances` for queries that lie close together, with a quicker backward pass."""
    return plain_distances(rows, queries, sharpness)


@jax.custom_jvp
def expanded_distances(rows: Array, queries: Array, sharpness: Array) -> Array:
    """The same in a third of the operations, but off by ε times a query's u² from the middle one."""
    left, right = expand(rows, queries, sharpness)
    # XLA fuses a short sum with the kernel, where a product would be written out.
    few = len(left) <= 12 and platforms.current().name != "numpy"
    u2 = (
        sum(a[:, None] * b[None, :] for a, b in zip(left, right, strict=True))
        if few
        else matmul(left.T, right)
    )
    return jnp.maximum(u2, 0)  # Rounding must not make a weight overflow.


def _distances_jvp(distances: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate the expanded form, whose backward pass is matrix products and not slow reductions."""
    (left, right), (left_change, right_change) = jax.jvp(expand, primals, tangents)
    return distances(*primals), matmul(left_change.T, right) + matmul(left.T, right_change)


squared_distances.defjvp(functools.partial(_distances_jvp, squared_distances))
expanded_distances.defjvp(functools.partial(_distances_jvp, expanded_distances))
