"""What a likelihood and its summary need from the targets alone."""

import math
from typing import Any, NamedTuple

import jax.scipy.special
import numpy as np

from .._core.blocks import Rows
from .._core.precision import namespace
from ..models.model import Model
from ..solvers.fit import fit


class Baseline(NamedTuple):
    rows: Any  # those that have weight
    weight: Any
    mean: Any  # of y, or 0 for a linear fit without an intercept
    null_cost: Any  # with no predictors
    least_cost: Any  # if each row had a parameter of its own
    constant: Any  # the log-likelihood is this less the cost, at unit noise


def baseline(model: Model, rows: Rows, intercept: Any) -> Baseline:
    """Host arrays are summed by NumPy, so that an estimator compiles nothing for this."""
    xp, y, offset = namespace(rows[1:], intercept), rows.y, rows.offset
    w = xp.ones_like(y) if rows.weights is None else rows.weights
    count, weight = xp.sum(w > 0, dtype=y.dtype), w.sum()
    if model.shape == "quadratic":
        y = y if offset is None else y - offset
        mean = xp.where(intercept, y[0] + xp.sum(w * (y - y[0])) / weight, 0)
        logs = 0 if rows.weights is None else xp.log(xp.where(w > 0, w, 1)).sum()
        constant = (logs - count * math.log(2 * math.pi)) / 2
        return Baseline(count, weight, mean, xp.sum(w * (y - mean) ** 2) / 2, 0 * weight, constant)

    mean, least, constant = xp.sum(w * y) / weight, 0 * weight, 0 * weight
    if xp is not np or np.any(y * (1 - y)):  # Proportions bring R's binomial coefficients.
        log_gamma, least = jax.scipy.special.gammaln, xp.sum(w * _entropy(y))
        ways = log_gamma(w + 1) - log_gamma(w * y + 1) - log_gamma(w * (1 - y) + 1)
        constant = xp.sum(xp.where(y * (1 - y) > 0, ways, 0))
    if offset is None:
        null = weight * xp.where(intercept, _entropy(mean), math.log(2))
    else:
        ones = xp.ones_like(y)[:, None] * xp.asarray(intercept, y.dtype)
        null = fit(model, ones, y, weights=w, offset=offset, curvature=True).cost
    return Baseline(count, weight, mean, null, least, constant)


def merge(a: Baseline, b: Baseline) -> Baseline:
    """A linear fit's baseline over two sets of rows."""
    weight, gap = a.weight + b.weight, b.mean - a.mean
    null = a.null_cost + b.null_cost + gap**2 * a.weight * b.weight / weight / 2
    mean = a.mean + gap * b.weight / weight
    return Baseline(a.rows + b.rows, weight, mean, null, a.least_cost, a.constant + b.constant)


def _entropy(p: Any) -> Any:
    xp = namespace(p)
    return -sum(q * xp.log(xp.where(q > 0, q, 1)) for q in (p, 1 - p))
