"""What a likelihood and its summary need from the targets alone."""

import math
from typing import NamedTuple

import jax
import numpy as np

from .._core.blocks import Rows
from .._core.compiled import jit
from .._core.precision import namespace
from .._core.status import is_comparable
from .._core.types import Numbers
from ..models.chain_rule import weigh
from ..models.model import Model
from ..solvers.fit import fit


class Baseline(NamedTuple):
    """What a model does not supply is NaN."""

    rows: Numbers  # those that have weight
    weight: Numbers
    mean: Numbers  # of y, or 0 for a linear fit without an intercept
    null_cost: Numbers  # with no predictors
    least_cost: Numbers  # if each row had a parameter of its own
    constant: Numbers  # the log-likelihood is this less the cost, at unit noise


def baseline(model: Model, rows: Rows, intercept: Numbers, deviance: bool = True) -> Baseline:
    """Host arrays are summed by NumPy, so that an estimator compiles nothing for this."""
    xp = namespace(rows[1:], intercept)
    y = rows.y
    offset = rows.offset
    if rows.weights is None:
        w = xp.broadcast_to(xp.ones((), y.dtype), y.shape)
    else:
        w = rows.weights
    count = xp.sum(w > 0, dtype=y.dtype)
    weight = w.sum()
    if model.dispersed:
        if offset is not None:
            y = y - offset
        mean = xp.where(intercept, y[0] + xp.sum(w * (y - y[0])) / weight, 0)
        if rows.weights is None:
            logs = 0
        else:
            logs = xp.log(xp.where(w > 0, w, 1)).sum()
        constant = (logs - count * math.log(2 * math.pi)) / 2
        return Baseline(count, weight, mean, xp.sum(w * (y - mean) ** 2) / 2, 0 * weight, constant)

    if rows.weights is not None:  # The model need not allow a weightless row's y.
        y = xp.where(w > 0, y, y[xp.argmax(w)])
    least = constant = null = weight * np.nan
    if model.constant is not None:
        constant = model.constant(y, w)
    if deviance and model.saturated is not None:
        least = (w * model.saturated(y)).sum()
        null = _null_cost(model, y, w, offset, intercept)
    return Baseline(count, weight, xp.sum(w * y) / weight, null, least, constant)


def _null_cost(model: Model, y: Numbers, w: Numbers, offset: Numbers | None, intercept: Numbers) -> Numbers:
    xp = namespace(y, w, offset, intercept)
    if offset is not None or model.null is None:
        ones = xp.ones_like(y)[:, None] * xp.asarray(intercept, y.dtype)
        null = fit(model, ones, y, weights=w, offset=offset, curvature=True)
        return jax.numpy.where(is_comparable(null.status), null.cost, np.nan)
    if intercept is True:
        return model.null(y, w)
    return xp.where(intercept, model.null(y, w), _cost_at_zero(model, y, w))


@jit
def _cost_at_zero(model: Model, y: Numbers, w: Numbers) -> Numbers:
    z = jax.numpy.zeros(model.z_shape(len(y)), y.dtype)
    return weigh(model.loss, z, y, w).sum()


def merge(a: Baseline, b: Baseline) -> Baseline:
    """A linear fit's baseline over two sets of rows."""
    weight = a.weight + b.weight
    gap = b.mean - a.mean
    null = a.null_cost + b.null_cost + gap**2 * a.weight * b.weight / weight / 2
    mean = a.mean + gap * b.weight / weight
    return Baseline(a.rows + b.rows, weight, mean, null, a.least_cost, a.constant + b.constant)
