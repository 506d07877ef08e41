"""The last resort: each query has its own centre, its own scale of weights and its own orthogonal basis.

Moments square a problem's condition number. A first sum yields a basis in which the terms are nearly
orthogonal, and a second sum in that basis is as accurate as a QR factorisation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.precision import matmul, namespace
from .._core.threads import on_cpu
from . import polynomial
from .batches import in_batches, in_order, join, only_if, power_of_two, split
from .kernels import GAUSSIAN, sharpness, squared_distances
from .moments import Frame, Queries, Rows, Solution, solve
from .tiles import OverRows, Tiles, add_parts, fold_tiles, nearest_corners, sum_tiles, weight_bounds


class Anchor(NamedTuple):
    """A query's heaviest row."""

    log_weight: Array
    x: Array
    shift: Array  # its u², which Gaussian weights have subtracted so that they cannot all underflow


def fit_careful(over_rows: OverRows, frame: Frame, queries: Queries) -> Solution:
    """Fit every live query, and settle its status."""

    def fit_batch(batch: Queries) -> Solution:
        anchors = over_rows(lambda tiles: _anchors(frame, tiles, batch), _heaviest)
        identity = np.eye(frame.terms, dtype=batch.x.dtype)
        monomial = np.broadcast_to(identity, (len(batch.x), *identity.shape))
        constant = jax.lax.stop_gradient if namespace(batch) is jnp else lambda tree: tree
        first = over_rows(
            lambda tiles: _moments(*constant((frame, tiles, batch)), anchors, monomial), add_parts
        )
        basis = _bases(first[0])
        second = over_rows(lambda tiles: _moments(frame, tiles, batch, anchors, basis), add_parts)
        return _solve(frame, batch, anchors, basis, first[0], *second)

    def fit_all(queries: Queries) -> Solution:
        return in_batches(fit_batch, queries, most_queries(frame), lanes(frame))

    if namespace(queries) is np:
        return fit_all(queries)
    return only_if(queries.live.any(), lambda: in_order(fit_all, queries, jnp.argsort(~queries.live)))


def lanes(frame: Frame) -> int:
    """How many queries are worked on at once."""
    return 8 if on_cpu() else max(8, 2048 // power_of_two(frame.terms))


def most_queries(frame: Frame) -> int:
    """How many queries' moments are held at once."""
    return max(lanes(frame), min(4096, 2**20 // power_of_two(frame.terms**2)))


def each_query(function: Callable[..., Any], frame: Frame, queries: Queries, *others: Any) -> Any:
    """Map a function of one query over a batch, a few at a time, and pass over those that are not live."""
    groups = split((queries, *others), min(lanes(frame), len(queries.x)))
    # Without a checkpoint, reverse mode would keep a copy of the rows for every group.
    one_group = jax.checkpoint(lambda group: only_if(group[0].live.any(), lambda: jax.vmap(function)(*group)))
    return join(jax.lax.map(one_group, groups))


def _distances(frame: Frame, query: Queries, rows: Rows) -> Array:
    return squared_distances(rows.at, query.at[:, None], frame.metric, sharpness(query.radius)[None])[:, 0]


def find_anchor(frame: Frame, tiles: Tiles, query: Queries) -> Anchor:
    """The heaviest row among the tiles that could hold the nearest one."""
    frame, tiles, query = jax.lax.stop_gradient((frame, tiles, query))
    gaussian = frame.kernel == GAUSSIAN
    reach = jnp.maximum(tiles.high - query.at[None, :], query.at[None, :] - tiles.low) * frame.metric[None, :]
    farthest = jnp.sum(reach**2, axis=1) * sharpness(query.radius)
    could_be_nearest = (
        nearest_corners(frame, tiles, query.at, query.at, query.radius) <= 1.01 * farthest.min()
    )
    needed = (could_be_nearest | (not frame.kernel.decreasing)) & (tiles.mass > 0) & query.live

    def step(best: Anchor, rows: Rows) -> Anchor:
        u2 = _distances(frame, query, rows)
        log_weight = jnp.log(rows.weights) + (-u2 / 2 if gaussian else jnp.log(frame.kernel.weight(u2)))
        i = jnp.argmax(log_weight)
        found = Anchor(log_weight[i], rows.x[:, i], u2[i] if gaussian else best.shift)
        return jax.tree.map(
            lambda new, old: jnp.where(found.log_weight > best.log_weight, new, old), found, best
        )

    zero = jnp.zeros_like(query.radius)
    return fold_tiles(step, Anchor(zero - jnp.inf, query.x, zero), tiles.rows, needed)


def row_weights(frame: Frame, query: Queries, anchor: Anchor, rows: Rows) -> Array:
    """Each row's own weight times the kernel, on the anchor's scale."""
    # A row without weight may be far nearer than the anchor, where the shifted kernel would overflow.
    lowest = -np.log(jnp.finfo(anchor.shift.dtype).max).item()
    return rows.weights * frame.kernel.weight(
        jnp.maximum(_distances(frame, query, rows) - anchor.shift, lowest)
    )


def local_terms(frame: Frame, rows: Rows, centre: Array, unit: Array, weights: Array) -> Array:
    """The polynomial's terms at each row. Far rows without weight are pulled in, to stay finite."""
    u = (rows.x - centre[:, None]) / unit[:, None]
    return polynomial.monomials(jnp.where(weights[None, :] > 0, u, jnp.clip(u, -1e4, 1e4)), frame.degree)


def needed_tiles(frame: Frame, tiles: Tiles, query: Queries, anchor: Anchor) -> Array:
    """All tiles but those lighter than ε³ of the anchor. No fit rests on weights below ε² of it."""
    u2 = nearest_corners(frame, tiles, query.at, query.at, query.radius) - anchor.shift
    heaviest = jnp.exp(jnp.minimum(anchor.log_weight + anchor.shift / 2, 0))
    bound = weight_bounds(frame, tiles, jnp.maximum(u2, -np.log(jnp.finfo(u2.dtype).max).item()))
    return (bound > jnp.finfo(u2.dtype).eps ** 3 * heaviest) & query.live


@jax.jit
def _anchors(frame: Frame, tiles: Tiles, batch: Queries) -> Anchor:
    return each_query(lambda query: find_anchor(frame, tiles, query), frame, batch)


def _heaviest(parts: Anchor) -> Anchor:
    best = parts.log_weight.argmax(axis=0)
    return jax.tree.map(lambda leaf: leaf[best, np.arange(len(best))], parts)


def _tile_moments(inputs: tuple[Frame, Queries, Anchor, Array], rows: Rows) -> tuple[Array, Array, Array]:
    frame, query, anchor, basis = inputs
    weights = row_weights(frame, query, anchor, rows)[None, :]
    terms = matmul(basis, local_terms(frame, rows, anchor.x, frame.unit(query.radius), weights[0]))
    weighted = terms * weights
    spread = jax.vmap(lambda v: matmul(weighted * v[None, :], weighted.T), out_axes=2)(rows.noise)
    return matmul(weighted, terms.T), matmul(weighted, rows.y.T), spread


@jax.jit
def _moments(frame: Frame, tiles: Tiles, batch: Queries, anchors: Anchor, bases: Array) -> Any:
    def one_query(query: Queries, anchor: Anchor, basis: Array) -> Any:
        needed = needed_tiles(frame, tiles, query, anchor)
        return sum_tiles(_tile_moments, (frame, query, anchor, basis), tiles.rows, needed)

    return each_query(one_query, frame, batch, anchors, bases)


def _floor(gram: Array, roundings: float) -> Array:
    """Pivots below this are rounding, or rest on rows that may have been skipped."""
    eps = jnp.finfo(gram.dtype).eps
    return eps * (roundings * jnp.diagonal(gram) + eps * gram[0, 0])


@jax.jit
@jax.vmap
def _bases(gram: Array) -> Array:
    return small.orthogonaliser(gram, _floor(gram, 256))


@jax.jit
def _solve(frame: Frame, *batch: Any) -> Solution:
    def one_query(query: Queries, anchor: Anchor, basis: Array, first: Array, *moments: Array) -> Solution:
        unit = frame.unit(query.radius)
        gram, rhs, spread = moments
        solution, _ = solve(
            frame, gram, rhs, spread, (query.x - anchor.x) / unit, unit, _floor(first, 1), basis
        )
        unshift = jnp.exp(jnp.minimum(anchor.shift, np.log(jnp.finfo(unit.dtype).max).item()) / 2)
        return solution._replace(influence=solution.influence * unshift)

    return jax.vmap(one_query)(*batch)
