"""What is predicted from θ, as functions that the delta method can take: means, and marginal effects."""

from collections.abc import Iterator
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
from ..inference.delta import Estimate, JointTest, estimate, joint_test, propagate
from ..inference.likelihood import Inference
from ..models.chain_rule import with_intercept
from ..models.model import Model
from ..models.softmax import Softmax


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

    found = propagate(lambda theta: jax.vmap(unbounded)(_margins(theta, X, offset)), fit.theta, fit.root)
    ends = jnp.stack(estimate(*found, fit.df, level)[-2:])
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

    return estimate(*propagate(effect, fit.theta, fit.root), fit.df, level)


@jit
def restricted(inference: Inference, restrictions: Any) -> JointTest:
    """The test that a matrix times the flat θ is 0."""
    found = propagate(
        lambda theta: restrictions.astype(theta.dtype) @ theta.T.ravel(), inference.theta, inference.root
    )
    return joint_test(*found, inference.df)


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

    def at(name: Any, column: Any) -> np.ndarray:
        changed = values.copy()
        changed[name] = column
        return side.matrix(changed).to_numpy()

    for name, column in values.items():
        if isinstance(column.dtype, pd.CategoricalDtype) or side.is_factor(name):
            text = isinstance(column.dtype, pd.CategoricalDtype)
            first, *others = column.cat.categories if text else np.unique(column)
            start = at(name, pd.Series(first, column.index, column.dtype))
            for level in others:
                label = level if text else np.format_float_positional(level, trim="-")
                yield f"{name}[{label}]", Move(start, at(name, pd.Series(level, column.index, column.dtype)))
            continue
        # formulaic runs NumPy, so the terms are differenced. A spline may refuse to leave the column's range.
        x, size = column.to_numpy(), column.std(ddof=0) or np.abs(column).max() or 1
        bounds = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)
        slopes = []
        for share in 1e-6, 2e-6:
            step = np.maximum(
                share * np.clip(np.abs(x), 1e-3 * size, size), 1e3 * np.spacing(np.abs(x)) * share * 1e6
            )
            low, high = np.clip(x - step, *bounds), np.clip(x + step, *bounds)
            slopes.append((at(name, high) - at(name, low)) / (high - low)[:, None])
        here = at(name, x)
        steps = (here != at(name, np.roll(x, 1))).any(axis=0) & ~slopes[0].any(axis=0)
        if steps.any() or (np.abs(slopes[0] - slopes[1]) > 0.01 * np.abs(slopes[0]).max(axis=0)).any():
            warn(f"a term of the formula jumps at some value of {name!r}, so its marginal effect is NaN")
            slopes[0] *= np.nan
        yield name, Move(here, None, slopes[0])
