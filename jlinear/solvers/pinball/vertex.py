"""The exact minimum of the pinball loss: a plane through as many rows as it has coefficients.

Those rows' equations give θ to the last digits, and its derivatives. The other rows count only by the side
on which they lie, so a small change to one of them, or to any weight, does not move θ.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._core import small
from ..._core.blocks import Rows, Source, Totals
from ..._core.compiled import jit
from ..._core.flow import when, while_loop
from ..._core.fusions import times
from ..._core.precision import matmul
from ..._core.types import PyTree
from ...models import chain_rule
from ..factor import factorise, kept, solve
from ..problem import FitProblem
from .plane import ROUNDINGS, Plane, targets


class Vertex(NamedTuple):
    plane: Plane
    basis: Array  # a factor of the rows that lie on the plane
    loose: Array  # the coefficients that those rows leave free
    moves: Array
    going: Array


class _Line(NamedTuple):
    """Sums along a direction, over the rows that are off the plane."""

    slope: Array  # of the cost
    size: Array  # of the terms of that slope
    rise: Array  # of the fit


@dataclasses.dataclass(frozen=True)
class _OnPlane:
    """A source's rows, with a weight of 1 for those on the plane and of 0 for the others."""

    source: Source
    plane: Plane

    count = 1  # They are solved as a small problem is, to the last digit.

    def total(self, measure: Callable[..., Totals], *args: PyTree) -> Totals:
        return self.source.total(_of_those_on_plane, jax.tree_util.Partial(measure), self.plane, args)


def _of_those_on_plane(rows: Rows, measure: Callable[..., Totals], plane: Plane, args: tuple) -> Totals:
    weights = plane.residuals(rows).on_plane.astype(rows.weights.dtype)
    return measure(rows._replace(weights=weights), *args)


def find_vertex(design: FitProblem, basis: Array, plane: Plane, level: Array, going: Array) -> Vertex:
    """From a minimum, go to one that is a vertex. `design` is least squares on the rows, with this factor.

    Where the minimum is not unique, as for the median of an even count, the plane sinks until it meets a row.
    """
    source = design.source
    # The design's factor mixes the columns, and its rounding would hide one that is 0 on all these rows.
    fresh = _unmixed(basis)

    def step(state: Vertex) -> Vertex:
        held = _OnPlane(source, state.plane)
        factor = factorise(dataclasses.replace(design, source=held), None, fresh)  # type: ignore[arg-type]
        state = _with_factor(state, factor.basis, basis)

        def slide() -> Vertex:
            first = _first_of(state.loose, state.basis)
            direction = _free_direction(state.basis, first, held.total(_gram_times, plane, first).sums)
            return _slide(state, direction, *source.total(_sums_along, state.plane, direction, level))

        return when(state.going, slide, state, "slide")

    return while_loop(lambda state: state.going, step, _begin_vertex(plane, basis, going))


def equations(rows: Rows, plane: Plane, basis: Array) -> tuple[Array, Array]:
    """The normal equations for the move that takes the plane exactly through the rows that are on it."""
    on_plane = plane.residuals(jax.lax.stop_gradient(rows)).on_plane
    Z = jnp.where(on_plane[:, None], plane.frame.transform(rows.X), 0)
    residuals = jnp.where(on_plane, targets(rows), 0) - times(Z, plane.point)
    Q = matmul(Z, basis)
    return matmul(Q.T, Q), matmul(residuals, Q)


@jit
def last_move(basis: Array, gram: Array, pull: Array) -> Array:
    """The solution of those equations. Its derivatives are those of θ."""
    return times(basis, small.solve(gram, pull[:, None], jnp.zeros_like(pull))[0][:, 0])


def _gram_times(rows: Rows, plane: Plane, vector: Array) -> Totals:
    Z = plane.frame.enter(rows).X
    return Totals(chain_rule.gradient(Z, times(Z, vector)))


def _sums_along(rows: Rows, plane: Plane, direction: Array, level: Array) -> Totals:
    """Its peaks are 1 over the distance to the nearest row, ahead and behind."""
    found = plane.residuals(rows)
    move = jnp.where(found.off_plane, times(found.Z, direction), 0)
    nearness = move / jnp.where(found.off_plane, found.values, 1)
    rises = found.weights * move
    slope = jnp.sum(rises * jnp.where(found.values > 0, -level, 1 - level))
    return Totals(_Line(slope, jnp.abs(rises).sum(), rises.sum()), (nearness.max(), -nearness.min()))


@jit
def _unmixed(basis: Array) -> Array:
    return jnp.diag(kept(basis).astype(basis.dtype))


@jit
def _begin_vertex(plane: Plane, basis: Array, going: Array) -> Vertex:
    return Vertex(plane, 0 * basis, kept(basis), jnp.int32(0), going)


@jit
def _with_factor(state: Vertex, factor: Array, design: Array) -> Vertex:
    """Each move adds a row, unless rounding takes one off the plane again."""
    loose = kept(design) & ~kept(factor)
    return state._replace(basis=factor, loose=loose, going=loose.any() & (state.moves < 3 * len(loose)))


@jit
def _first_of(flags: Array, like: Array) -> Array:
    return (jnp.arange(len(flags), dtype=jnp.int32) == jax.lax.argmax(flags, 0, jnp.int32)).astype(like.dtype)


@jit
def _free_direction(basis: Array, vector: Array, gram_times_vector: Array) -> Array:
    """The part of a vector that moves none of the rows on the plane."""
    return vector - solve(basis, gram_times_vector)


@jit
def _slide(state: Vertex, direction: Array, line: _Line, nearness: tuple[Array, Array]) -> Vertex:
    ahead, behind = nearness
    flat = jnp.abs(line.slope) <= ROUNDINGS * jnp.finfo(direction.dtype).eps * line.size
    forwards = jnp.where(flat, line.rise < 0, line.slope < 0)
    forwards = (ahead > 0) & (forwards | (behind <= 0))
    distance = jnp.where(forwards, 1 / ahead, -1 / behind)
    possible = jnp.isfinite(distance)
    plane = state.plane._replace(point=state.plane.point + jnp.where(possible, distance, 0) * direction)
    return state._replace(plane=plane, moves=state.moves + 1, going=possible)
