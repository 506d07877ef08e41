"""What is predicted from θ, as functions that the delta method can take: means, and marginal effects."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from .._core.compiled import jit
from .._core.precision import Numbers, matmul
from .._core.status import warn
from ..frames.encoding import Encoding
from ..frames.formula import Side
from ..inference.delta import Estimate, JointTest, estimate, joint_test, linearise
from ..inference.likelihood import Inference
from ..models.chain_rule import with_intercept
from ..models.model import Model
from ..models.softmax import Softmax

_STEP = 1e-6  # of a difference, as a share of the column's spread or of the value
_LEAST_STEP = 1e3  # in roundings of the value
_SETTLED = 1e-8  # a difference that changes by less than this share of itself needs no other step
_JUMP = 0.01  # one that changes by more than this share of the term's largest has met a jump


class Move(NamedTuple):
    """A change in one input column, as the model's columns see it."""

    start: Numbers
    end: Numbers  # after a change of level
    direction: Numbers = None  # or else their derivative in a number


def _margins(theta: Array, X: Array, offset: Array | None) -> Array:
    z = matmul(with_intercept(X, len(theta)), theta)
    return z if offset is None else z + offset


@jit
def mean_interval(
    model: Model, fit: Inference, X: Array, offset: Array | None, level: float
) -> tuple[Array, Array]:
    """The ends of an interval for h. It is found where h is unbounded, so that it stays within h's range."""

    def unbounded(z: Array) -> Array:
        if not isinstance(model, Softmax):
            return z if model.width is None else model.h(z)
        scores, others = jnp.insert(z, 0, 0), ~jnp.eye(len(z) + 1, dtype=bool)
        return scores - jax.nn.logsumexp(jnp.where(others, scores[None], -jnp.inf), axis=1)

    found = linearise(lambda theta: jax.vmap(unbounded)(_margins(theta, X, offset)), fit.theta)
    ends = jnp.stack(estimate(*found, fit.uncertainty, level)[-2:])
    if model.width is None:  # A user's h may fall, or turn.
        values = jax.vmap(jax.vmap(model.h))(jnp.linspace(ends[0], ends[1], 17))
        return values.min(axis=0), values.max(axis=0)
    return tuple(jax.nn.sigmoid(ends) if isinstance(model, Softmax) else ends)


@jit
def average_effect(
    model: Model, fit: Inference, move: Move, offset: Array | None, weights: Array, level: float
) -> Estimate:
    """The mean over the rows of what a move does to h."""

    def effect(theta: Array) -> Array:
        def mean(X: Array) -> Array:
            return jnp.tensordot(weights / weights.sum(), jax.vmap(model.h)(_margins(theta, X, offset)), 1)

        if move.end is not None:
            return mean(move.end) - mean(move.start)
        return jax.jvp(mean, (move.start,), (jnp.broadcast_to(move.direction, move.start.shape),))[1]

    return estimate(*linearise(effect, fit.theta), fit.uncertainty, level)


@jit
def restricted(inference: Inference, restrictions: Any) -> JointTest:
    """The test that a matrix times the flat θ is 0."""
    restrictions = restrictions.astype(inference.theta.dtype)
    return joint_test(matmul(restrictions, inference.theta.T.ravel()), restrictions, inference.uncertainty)


def plain_moves(encoding: Encoding, X: np.ndarray) -> Iterator[tuple[str, Move]]:
    """Each number's slope, and each level against its column's first."""
    eye = np.eye(X.shape[1], dtype=X.dtype)
    for j, column in enumerate(encoding.columns):
        own = encoding.sources == j
        if not column.levels:
            yield column.name, Move(X, None, eye[own])
            continue
        first, *others = np.eye(len(column.levels))[:, column.baseline :] @ eye[own]
        for name, other in zip(column.names[not column.baseline :], others, strict=True):
            yield name, Move(*(np.where(own, level, X).astype(X.dtype) for level in (first, other)))


def formula_moves(side: Side, values: pd.DataFrame) -> Iterator[tuple[str, Move]]:
    """The same for the frame's columns, through every term that they enter."""
    here = side.matrix(values)
    for position, (name, column) in enumerate(values.items()):
        at = functools.partial(_terms_at, side, values, name)
        levels = side.levels(position)
        if not len(levels):
            yield name, Move(here, None, _slopes(at, column.to_numpy(), name))
            continue
        start = at(levels[0])
        for level in levels[1:]:
            label = np.format_float_positional(level, trim="-") if isinstance(level, float) else level
            yield f"{name}[{label}]", Move(start, at(level))


def _terms_at(side: Side, values: pd.DataFrame, name: str, column: Any) -> np.ndarray:
    changed = values.copy()
    changed[name] = pd.Series(column, values.index, values[name].dtype)
    return side.matrix(changed, check=False)


def _slopes(at: Callable[[np.ndarray], np.ndarray], x: np.ndarray, name: str) -> np.ndarray:
    """Each term's derivative in x, for each row. formulaic runs NumPy, so the terms are differenced.

    A step in proportion to the column's spread suits most terms. A logarithm near 0 needs one in proportion
    to x itself. Each entry takes the first, unless it changes with the step and the second changes less.
    """
    spread = x.std() or np.abs(x).max() or 1
    wide, wide_error = _differences(at, x, np.full_like(x, _STEP * spread))
    near, near_error = _differences(at, x, _STEP * np.where(x == 0, spread, np.minimum(np.abs(x), spread)))
    take_near = ~(wide_error <= _SETTLED * np.abs(wide)) & ~(wide_error <= near_error)
    slopes = np.where(take_near, near, wide)
    error = np.where(take_near, near_error, wide_error)

    flat_steps = (at(x) != at(np.roll(x, 1))).any(axis=0) & ~slopes.any(axis=0)
    if flat_steps.any() or not (error <= _JUMP * np.abs(slopes).max(axis=0)).all():
        warn(f"a term of the formula jumps at some value of {name!r}, so its marginal effect is NaN")
        return slopes * np.nan
    return slopes


def _differences(
    at: Callable[[np.ndarray], np.ndarray], x: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Central differences, and how much they change when the step doubles."""
    step = np.maximum(step, _LEAST_STEP * np.spacing(np.abs(x)))
    bounds = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)  # A spline may refuse to go beyond.
    found = []
    for size in step, 2 * step:
        low = np.clip(x - size, *bounds)
        high = np.clip(x + size, *bounds)
        with np.errstate(invalid="ignore"):
            found.append((at(high) - at(low)) / (high - low)[:, None])
    with np.errstate(invalid="ignore"):
        return found[0], np.abs(found[0] - found[1])
