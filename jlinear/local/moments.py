"""A local fit is weighted moments, then a small solve. This file holds the solve, which every method shares.

A method finds the moments of u = (x − centre) / unit for a centre and a unit of its choosing, and says how
far off they may be. The solve marks a query DOUBTFUL where that could show, and a slower method refits it.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.status import Status, first_status
from . import polynomial
from .kernels import Kernel

DOUBTFUL = -1  # a status that never leaves this package


class Rows(NamedTuple):
    """The training set."""

    x: Any  # (m, d) the predictors
    at: Any  # (m, e) the coordinates in which distance is measured: usually x again
    y: Any  # (m, r) the responses
    weights: Any  # (m,) at most 1
    noise: Any  # (m, s) columns v, for each of which a fit Σ lᵢyᵢ reports Σ lᵢ²vᵢ


class Queries(NamedTuple):
    """Where to fit."""

    x: Any  # (q, d)
    at: Any  # (q, e)
    radius: Any  # (q,) the bandwidth in the frame's metric, which is 1 for a fixed τ
    live: Any  # (q,) False for padding, and for queries that need no further work


class Solution(NamedTuple):
    """The fit at each query. Its polynomials are in x − query."""

    coefficients: Any  # (q, terms, r)
    influence: Any  # (q, terms) the polynomial that, times a row's weight, is its lᵢ
    variance: Any  # (q, s)
    size: Any  # (q, s) (Σ w)² / Σ w²v, which for v = 1 is the effective sample size
    status: Any  # (q,)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Frame:
    """The settings of a smoother, and the box that holds its predictors."""

    metric: Any  # (e,) what each coordinate is multiplied by to give distances
    low: Any  # (d,)
    high: Any  # (d,)
    least_spread: Any  # a slope is given up where the weighted SD is below this share of the range
    degree: int = dataclasses.field(metadata={"static": True})
    kernel: Kernel = dataclasses.field(metadata={"static": True})
    shared: bool = dataclasses.field(metadata={"static": True})  # whether the coordinates are the predictors

    @property
    def terms(self) -> int:
        """How many coefficients a local fit has."""
        return polynomial.count_terms(len(self.low), self.degree)

    def unit(self, radius: Array) -> Array:
        """For each predictor, a length over which it varies among a query's neighbours."""
        extent = self.high - self.low
        unit = jnp.minimum(extent, jnp.where(radius > 0, radius, 1) / self.metric) if self.shared else extent
        return jax.lax.stop_gradient(jnp.where(extent > 0, unit, 1))

    def least_pivots(self, unit: Array) -> Array:
        """For each term, the share of the total weight below which it is given up unexamined."""
        extent = self.high - self.low
        least = jnp.where(extent > 0, (self.least_spread * extent / unit) ** 2, 1)
        used = polynomial.exponents(len(unit), self.degree) > 0
        return jnp.max(jnp.where(used, least[None, :], 0), axis=1)


def blank(frame: Frame, rows: Rows, queries: int) -> Solution:
    """A solution on the host in which every query is still DOUBTFUL."""
    shapes = [(frame.terms, rows.y.shape[1]), (frame.terms,), rows.noise.shape[1:], rows.noise.shape[1:]]
    coefficients, influence, variance, size = (np.zeros((queries, *shape), rows.y.dtype) for shape in shapes)
    return Solution(coefficients, influence, variance, size, np.full(queries, DOUBTFUL, np.int32))


def solve(
    frame: Frame,
    gram: Array,
    rhs: Array,
    spread: Array,
    offset: Array | None,
    unit: Array,
    floor: Array,
    basis: Array | None = None,
) -> tuple[Solution, Array]:
    """One query's fit and pivots, from Σ w φφᵀ, Σ w φy and each Σ w²v φφᵀ.

    The terms φ are monomials in u, multiplied by `basis` if there is one. The query lies at u = `offset`,
    or at the centre if that is None.
    """
    target = polynomial.monomials(jnp.zeros_like(unit) if offset is None else offset, frame.degree)
    target = target if basis is None else jnp.sum(basis * target[None, :], axis=1)
    floor = jnp.maximum(floor, frame.least_pivots(unit) * gram[0, 0])
    solved, pivots = small.solve(gram, jnp.hstack([rhs, target[:, None]]), floor)

    influence = solved[:, -1]
    variance = jnp.sum(spread * influence[:, None, None] * influence[None, :, None], axis=(0, 1))
    size = gram[0, 0] ** 2 / jnp.where(spread[0, 0] > 0, spread[0, 0], 1)
    solved = solved if basis is None else jnp.sum(basis[:, :, None] * solved[:, None, :], axis=0)
    solved = solved if offset is None else polynomial.recentre(solved, offset[:, None], frame.degree)
    solved = solved / polynomial.monomials(unit, frame.degree)[:, None]
    status = first_status(
        (pivots[0] == 0, Status.NO_NEIGHBOURS), (jnp.any(pivots == 0), Status.RANK_DEFICIENT)
    )
    return Solution(solved[:, :-1], solved[:, -1], jnp.maximum(variance, 0), size, status), pivots


def moment_columns(u: Array, y: Array, weights: Array, noise: Array, degree: int) -> tuple[Array, Array]:
    """What the kernel multiplies, and what its square multiplies, with the points on the last axis.

    Summed over the points and joined end to end, these are the packed moments that `solve_packed` takes.
    """
    powers = polynomial.monomials(u, 2 * degree)
    terms = powers[: polynomial.count_terms(len(u), degree)]
    with_y = jax.lax.collapse(terms[:, None] * y[None], 0, 2)
    with_noise = jax.lax.collapse(powers[:, None] * noise[None], 0, 2)
    return jnp.vstack([powers * weights[None, :], with_y]), with_noise


def solve_packed(
    frame: Frame, moments: Array, error: Array, offset: Array | None, unit: Array, responses: int
) -> Solution:
    """One query's fit from packed moments, of which the one for each term's square may be off by `error`."""
    d, finfo = len(unit), jnp.finfo(moments.dtype)
    pairs, powers = polynomial.products(d, frame.degree), polynomial.count_terms(d, 2 * frame.degree)
    gram, rhs, spread = jnp.split(moments, [powers, powers + frame.terms * responses])
    gram, rhs, spread = (
        gram[pairs],
        rhs.reshape(frame.terms, responses),
        spread.reshape(powers, len(spread) // powers)[pairs],
    )

    # Weights near underflow have lost digits, and their squares all of them.
    error = error + finfo.eps * (jnp.diagonal(gram) + finfo.eps * gram[0, 0]) + finfo.tiny**0.4
    needed = jax.lax.stop_gradient(error / float(finfo.eps) ** (2 / 3))
    solution, pivots = solve(frame, gram, rhs, spread, offset, unit, needed)
    sure = (pivots > 0) | (frame.least_pivots(unit) * gram[0, 0] > needed)
    return solution._replace(status=jnp.where(jnp.all(sure), solution.status, DOUBTFUL))
