"""Rows, queries, and the weight of one at the other."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.types import Numbers
from . import polynomial
from .distances import plain_distances
from .kernels import Kernel


class Points(NamedTuple):
    """Where rows or queries lie."""

    x: Numbers  # (n, d) the predictors
    coordinates: Numbers | None  # (n, e), or None where distance is measured in x

    @property
    def at(self) -> Numbers:
        """The coordinates in which distance is measured."""
        if self.coordinates is None:
            return self.x
        return self.coordinates


class Sample(NamedTuple):
    """The training set, or some rows of it."""

    x: Numbers
    coordinates: Numbers | None
    y: Numbers  # (m, r) the responses
    weights: Numbers  # (m,) at most 1, except for the few rows of `Problem.heavy`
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
    data_fields=["tau", "low", "high", "ridge", "kernel"],
    meta_fields=["least_spread", "degree", "leave_out", "causal", "axes", "targets"],
)
@dataclasses.dataclass(frozen=True)
class Geometry:
    """All that a method needs besides the rows and the queries."""

    tau: Numbers  # (e,)
    low: Numbers  # (d,) the box that holds the predictors
    high: Numbers
    least_spread: float  # a slope is given up where the weighted SD is below this share of the range
    ridge: Numbers | None
    degree: int
    kernel: Kernel
    leave_out: bool
    causal: bool
    axes: tuple[str, ...]  # the mesh axes over which the rows are split
    targets: tuple[int, ...] = (0,)  # the terms whose variances are found: the value, or slopes

    @property
    def target(self) -> int:
        """The term whose influence is found."""
        return self.targets[0]

    @property
    def terms(self) -> int:
        """How many coefficients a local fit has."""
        return polynomial.count_terms(self.low.shape[0], self.degree)

    def sharpness(self, queries: Queries) -> Array:
        """1 / bandwidth on each axis. If all the queries share it, their axis has length 1."""
        tau = jnp.expand_dims(self.tau, range(queries.x.ndim - 1))
        if queries.radius is None:
            return 1 / tau
        # At a bandwidth of zero, only rows on the query have weight.
        huge = jnp.finfo(tau.dtype).max ** 0.25
        positive = queries.radius > 0
        return jnp.where(positive, 1 / jnp.where(positive, queries.radius, 1), huge) / tau

    def bandwidth(self, queries: Queries) -> Array:
        """For each predictor, its bandwidth, or 1 if distance is measured in something else. Likewise."""
        if queries.coordinates is not None:
            return jnp.expand_dims(jnp.ones_like(self.low), range(queries.x.ndim - 1))
        tau = jnp.expand_dims(self.tau, range(queries.x.ndim - 1))
        if queries.radius is None:
            return tau
        return tau * jnp.where(queries.radius > 0, queries.radius, 1)

    def unit(self, queries: Queries) -> Array:
        """For each predictor, a length over which it varies among a query's neighbours. Likewise."""
        extent = jnp.expand_dims(self.high - self.low, range(queries.x.ndim - 1))
        unit = extent
        if queries.coordinates is None:
            unit = jnp.minimum(extent, self.bandwidth(queries))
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

    def weights(self, rows: Sample, queries: Queries) -> Array:
        """The kernel's weight of each row at each query, (rows, queries)."""
        u2 = plain_distances(rows.at.T, queries.at.T, self.sharpness(queries).T)
        return self.masked(self.kernel.of_square(u2), rows, queries)


def sees(query: Numbers, row: Numbers, leave_out: bool, causal: bool) -> Array:
    if causal:
        if leave_out:
            return jnp.less(row, query)
        return jnp.less_equal(row, query)
    return jnp.not_equal(row, query)
