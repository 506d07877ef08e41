"""Solve every query's equations, check each answer, and differentiate it implicitly.

Conjugate gradients give an answer, and the equations themselves say whether it is good. If it is not, it is
refined, first in the same way and then by QR. Refinement of the augmented equations is from Björck,
"Iterative refinement of linear least squares solutions I" (1967).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.flow import named_loop
from ..._core.platforms import Platform
from ..._core.precision import matmul
from .conjugate import by_conjugate_gradients, goal
from .design import Design, Line, Pair, System, dot
from .direct import by_qr

Tree = TypeVar("Tree")

# A query's stage counts its refinements, from 1. The first two use conjugate gradients, and the rest use QR.
_FIRST_BY_QR = 3
_LAST = 5
_SOLVED = 0
_SINGULAR = -1

_SLACK = 4  # The true residual may be this many times the one that conjugate gradients aimed at.
_PLAIN_CONDITION = 256  # Above this bound on the condition number, plain products would cost digits.
_LEAST_TILE = 64  # queries and rows. A smaller product is slow, however many heads share it.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def solve(platform: Platform, design: Design, sides: Pair) -> tuple[Pair, Array]:
    """z and θ, and flags (h, q, 1) for the queries that have them. The others get zeros."""
    found, is_solved = _solve(platform, design, sides)
    return _filled(is_solved, found, 0), is_solved


@solve.defjvp
def _implicit_jvp(platform: Platform, primals: tuple[Design, Pair], tangents: tuple) -> tuple[tuple, tuple]:
    """The change of the solution solves the same equations, so no step of the solver is differentiated."""
    design, _ = primals
    found, is_solved = solve(platform, *primals)

    def imbalance(design: Design, sides: Pair) -> Pair:
        return jax.tree.map(jnp.subtract, sides, design.left_sides(found))

    def solve_or_nan(_: object, sides: Pair) -> Pair:
        change, is_found = _solve(platform, design, sides)
        return _filled(is_found & is_solved, change, jnp.where(is_solved, jnp.nan, 0))

    _, moved = jax.jvp(imbalance, primals, tangents)
    change = jax.lax.custom_linear_solve(design.left_sides, moved, solve_or_nan, symmetric=True)
    return (found, is_solved), (change, jnp.zeros(is_solved.shape, jax.dtypes.float0))


class _Problem(NamedTuple):
    """What every refinement needs."""

    design: Design
    wanted: Line  # g
    per_mass: Array  # 1 / Σ w
    mean: Array
    size: Array  # of the first residual. In this unit, no square overflows or underflows.

    def residual(self, found: Pair) -> Line:
        """Of the second equation: how far the intercept must move, and what that leaves for the slopes."""
        intercept, slopes = jax.tree.map(jnp.subtract, self.design.second_side(found), self.wanted)
        return Line(intercept * self.per_mass, slopes - self.mean * intercept)


class _Progress(NamedTuple):
    found: Pair  # which always meets the first equation
    residual: Line
    stage: Array  # (h, q, 1)


@functools.partial(jax.jit, static_argnums=0)
def _solve(platform: Platform, design: Design, sides: Pair) -> tuple[Pair, Array]:
    tile = _tile(platform, *design.root.shape)
    mass = dot(design.root, design.root)
    per_mass = 1 / jnp.where(mass > 0, mass, 1)
    mean = matmul(design.root**2, design.x) * per_mass
    problem = _Problem(design, sides.terms, per_mass, mean, size=jnp.ones_like(mass))
    found = Pair(sides.rows, jax.tree.map(jnp.zeros_like, sides.terms))
    residual = problem.residual(found)
    size = jnp.max(jnp.abs(residual.slopes), axis=2, keepdims=True)
    problem = problem._replace(size=jnp.where(size > 0, size, 1))

    def refine_exactly(last: _Progress) -> _Progress:
        needs_qr = last.stage >= _FIRST_BY_QR
        step = by_conjugate_gradients(design.x, _system(problem, last, (last.stage > 0) & ~needs_qr), tile)
        step += by_qr(design.x, _system(problem, last, needs_qr))
        return _take(problem, last, last.stage > 0, step, design.times_exactly)

    # Most calls end after this first step, so it is kept free of the dearer means.
    progress = _Progress(found, residual, jnp.ones_like(mass))
    spread = matmul(design.root**2, dot(design.x, design.x))  # at least the greatest eigenvalue
    is_plain = spread <= _PLAIN_CONDITION * design.ridge.min(axis=2, keepdims=True)
    step = by_conjugate_gradients(design.x, _system(problem, progress, is_plain), tile)
    progress = _take(problem, progress, is_plain, step, design.times)
    with named_loop("refinements"):
        progress = jax.lax.while_loop(lambda last: jnp.max(last.stage) > 0, refine_exactly, progress)

    # The intercept's equation was not tested, since it can be met exactly.
    shift = progress.residual.intercept
    z, (intercept, slopes) = progress.found
    return Pair(z - design.root * shift, Line(intercept + shift, slopes)), progress.stage == _SOLVED


def _system(problem: _Problem, last: _Progress, chosen: Array) -> System:
    residual = last.residual.slopes / problem.size
    residual = jnp.where(chosen & jnp.isfinite(residual), residual, 0)
    return System(problem.design.root, problem.mean, problem.design.ridge, residual)


def _take(
    problem: _Problem, last: _Progress, chosen: Array, step: Array, times: Callable[[Line], Array]
) -> _Progress:
    """Move the chosen queries' slopes by their steps, and judge where that leaves them."""
    step_square = dot(step, step)
    has_step = step_square < jnp.inf
    slopes = jnp.where(has_step, problem.size * step, 0)
    move = Line(jnp.where(chosen, last.residual.intercept, 0) - dot(problem.mean, slopes), slopes)
    found = Pair(last.found.rows - times(move), jax.tree.map(jnp.add, last.found.terms, move))
    residual = problem.residual(found)

    eps = jnp.finfo(step.dtype).eps
    left = residual.slopes / problem.size
    square = dot(left, left)
    answer = found.terms.slopes / problem.size
    is_exact = square <= _SLACK**2 * goal(problem.design.ridge, answer)
    # A step that is √ε of the answer leaves an error near ε.
    is_settled = (square <= eps) & (step_square <= eps * dot(answer, answer))
    is_solved = (is_exact | is_settled | (last.stage == _LAST)) & has_step & (square < jnp.inf)

    stage = jnp.where(has_step, last.stage + 1, _FIRST_BY_QR)
    is_hopeless = (last.stage == _LAST) | ((last.stage >= _FIRST_BY_QR) & ~has_step)
    stage = jnp.where(is_solved, _SOLVED, jnp.where(is_hopeless, _SINGULAR, stage))
    # The others keep their last bits, which must not depend on whether another query needed this step.
    return _Progress(found, *_where(chosen, (residual, stage), (last.residual, last.stage)))


def _tile(platform: Platform, heads: int, queries: int, rows: int) -> tuple[int, int]:
    """How many queries and rows of every head go into one product."""
    if not platform.serial:
        return queries, rows
    pairs = math.prod(platform.tile) // (2 * heads)
    side = max(2 ** (pairs.bit_length() // 2), _LEAST_TILE)
    queries = min(queries, side)
    return queries, min(rows, side**2 // queries)


def _where(flags: Array, tree: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(functools.partial(jnp.where, flags), tree, otherwise)


def _filled(flags: Array, pair: Pair, filling: Array | float) -> Pair:
    """The pair, with a filling for the queries whose flag is not set."""
    return jax.tree.map(lambda part: jnp.where(flags, part, filling), pair)
