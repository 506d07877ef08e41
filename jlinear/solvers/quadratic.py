"""The minimum of a quadratic, gᵀs + ½ sᵀHs, from products with H alone. A prior's corners may be added.

Without corners this is the method of conjugate gradients (Hestenes and Stiefel, 1952). With them, it is
applied to one face at a time: the coefficients that no corner holds. The step is then projected onto the
nearest corners, as by Moré and Toraldo (1991). Held coefficients are let go only once a face is nearly done
with, as by Lawson and Hanson (1974), so that the search cannot zigzag.

The same code runs on NumPy arrays, whose shapes may then differ at each call, and under a trace.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.flow import while_loop
from .._core.precision import namespace
from .._core.types import Numbers
from ..models.corners import Corners

Linear = Callable[[Numbers], Numbers]

_MOST_PRODUCTS = 2000  # in one run of conjugate gradients
# A step that has passed a corner is on the wrong face. It is refined only this far, or this often.
_WRONG_FACE_SHARE = 1e-2
_WRONG_FACE_PRODUCTS = 20


class Quadratic(NamedTuple):
    """A positive semi-definite H."""

    times: Linear
    weights: Numbers  # about 1 / H's diagonal, or 0 where that is 0
    inverse_on: Callable[[Numbers], Linear] | None = None  # for a face, something closer to H⁻¹ than those

    def size(self, slope: Numbers) -> Numbers:
        """The squared length of a slope, in which no coefficient's unit matters."""
        return dot(slope, self.weights * slope)


class QuadraticStep(NamedTuple):
    step: Numbers
    finished: Numbers  # whether the slope that is left there is within the goal


class _Conjugate(NamedTuple):
    step: Numbers
    residual: Numbers
    direction: Numbers
    agreement: Numbers  # of the last residual with its preconditioned self
    size: Numbers  # of the residual
    products: Numbers
    curved: Numbers  # whether H was positive along the last direction


class _FaceSearch(NamedTuple):
    step: Numbers
    gradient: Numbers  # there
    slope: Numbers
    releasing: Numbers  # whether held coefficients may move in the next round
    rounds: Numbers


class _Projection(NamedTuple):
    length: Numbers  # the share of the step to try next
    end: Numbers
    bend: Numbers  # H times the move to there
    fall: Numbers  # what the slope promises for that move
    curvature: Numbers  # along it
    going: Numbers


def dot(a: Numbers, b: Numbers) -> Numbers:
    """Σ a b, over all the axes."""
    return namespace(a, b).sum(a * b)


def conjugate_gradients(
    quadratic: Quadratic,
    slope: Numbers,
    face: Numbers,
    goal: Numbers,
    strays: Callable[[Numbers], Numbers] | None = None,
    most: int = _MOST_PRODUCTS,
) -> QuadraticStep:
    """−H⁻¹ slope among the coefficients of a face, to a residual whose size is within `goal`.

    `strays` says whether a step has passed a corner, and `most` limits the products.
    """
    xp = namespace(slope)
    quadratic = quadratic._replace(weights=xp.where(face, quadratic.weights, 0))
    precondition = quadratic.weights.__mul__
    if quadratic.inverse_on is not None:
        precondition = quadratic.inverse_on(face)
    first_size = quadratic.size(slope)

    def refine(state: _Conjugate) -> _Conjugate:
        downhill = precondition(state.residual)
        agreement = dot(state.residual, downhill)
        direction = downhill + agreement / state.agreement * state.direction
        bend = quadratic.times(direction)
        curvature = dot(direction, bend)
        # Where H is flat, the step goes far, and a corner or the line search cuts it back.
        least = np.finfo(slope.dtype).eps * agreement
        length = agreement / xp.maximum(curvature, least)
        residual = state.residual - length * bend
        step = state.step + length * direction
        size = quadratic.size(residual)
        return _Conjugate(step, residual, direction, agreement, size, state.products + 1, curvature > least)

    def going(state: _Conjugate) -> Numbers:
        unfinished = (state.size > goal) & state.curved & (state.products < most)
        if strays is None:
            return unfinished
        enough = (state.size <= _WRONG_FACE_SHARE * first_size) | (state.products >= _WRONG_FACE_PRODUCTS)
        return unfinished & ~(enough & strays(state.step))

    zeros = xp.zeros_like(slope)
    start = _Conjugate(zeros, -slope, zeros, xp.ones_like(first_size), first_size, np.int32(0), np.True_)
    found = while_loop(going, refine, start)
    return QuadraticStep(found.step, (found.size <= goal) & found.curved)


def over_faces(
    quadratic: Quadratic, gradient: Numbers, corners: Corners, goal: Numbers, most_rounds: int
) -> QuadraticStep:
    """The minimum of the quadratic plus the corners, which are seen from the start of the step."""
    xp = namespace(gradient)

    def next_face(search: _FaceSearch) -> _FaceSearch:
        free = ~corners.holds(search.step)
        face = free | (search.releasing & (search.slope != 0))
        below, above = corners.neighbours(search.step, search.slope)

        def strays(move: Numbers) -> Numbers:
            return xp.any((search.step + move < below) | (search.step + move > above))

        move = conjugate_gradients(quadratic, search.slope, face, goal / 2, strays).step
        step, bend, gain = _project(quadratic, search, move, below, above)
        gradient = search.gradient + bend
        promised = -dot(search.slope, move) / 2
        releasing = gain >= promised / 2
        return _FaceSearch(step, gradient, corners.slope(step, gradient), releasing, search.rounds + 1)

    def going(search: _FaceSearch) -> Numbers:
        return (quadratic.size(search.slope) > goal) & (search.rounds < most_rounds)

    zeros = xp.zeros_like(gradient)
    start = _FaceSearch(zeros, gradient, corners.slope(zeros, gradient), np.True_, np.int32(0))
    found = while_loop(going, next_face, start)
    return QuadraticStep(found.step, quadratic.size(found.slope) <= goal)


def _project(
    quadratic: Quadratic, search: _FaceSearch, move: Numbers, below: Numbers, above: Numbers
) -> tuple[Numbers, Numbers, Numbers]:
    """Take as much of a move as helps, stopping each coefficient at its corner.

    Returns the new step, the change in the gradient, and the fall in the objective.
    """
    xp = namespace(move)
    corner = xp.where(move > 0, above, below)
    arrivals = xp.where(move == 0, xp.inf, (corner - search.step) / xp.where(move == 0, 1, move))
    first_arrival = xp.min(xp.where(arrivals > 0, arrivals, xp.inf))

    def shorten(last: _Projection) -> _Projection:
        end = xp.where(arrivals <= last.length, corner, search.step + last.length * move)
        change = end - search.step
        bend = quadratic.times(change)
        fall = -dot(search.slope, change)
        curvature = dot(change, bend)
        going = (fall <= curvature / 2) & (last.length > first_arrival)
        # Each cut is deeper than the last, since a move along a flat direction is far too long.
        length = xp.maximum(last.length**1.5 / 2, first_arrival)
        return _Projection(length, end, bend, fall, curvature, going)

    one = xp.ones((), move.dtype)
    found = while_loop(lambda last: last.going, shorten, _Projection(one, move, move, one, one, one > 0))
    # Short of the first corner the objective is a parabola, whose minimum is taken if the end is no better.
    overshot = found.fall < found.curvature / 2
    best = xp.maximum(found.fall, 0) / xp.where(found.curvature > 0, found.curvature, 1)
    share = xp.where(overshot, best, 1)
    step = xp.where(overshot, search.step + share * (found.end - search.step), found.end)
    return step, share * found.bend, share * found.fall - share**2 * found.curvature / 2
