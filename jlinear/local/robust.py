"""Robust passes as in R: refit with weights that fall to zero for large residuals."""

import jax
import numpy as np

from .._core.precision import namespace
from .._core.status import Status
from .batches import Numbers
from .equations import Polynomials
from .smoother import Smoother


def residuals(y: Numbers, fit: Polynomials, alone: Numbers | None = None) -> Numbers:
    """y less its fit at each row. A row without neighbours is fitted by `alone`, or else by itself."""
    empty = (fit.status == Status.NO_NEIGHBOURS.value)[:, None]
    return y - namespace(y, fit).where(empty, y if alone is None else alone, fit.coefficients[:, 0])


def robust_weights(smoother: Smoother, y: Numbers, weights: Numbers, alone: Numbers | None = None) -> Numbers:
    """Each row's weight from 0 to 1 after the passes. y is (m, 1)."""
    xp, own = namespace(y, weights), smoother.locate(smoother.points)

    def one_pass(robust: Numbers, _: None) -> tuple[Numbers, None]:
        size = xp.abs(residuals(y, smoother.fit(own, y, weights * robust), alone)[:, 0])
        cutoff = 6 * _median(size, weights)
        # Once most rows are fitted exactly, further weights would be set by rounding alone.
        rounding = 16 * xp.finfo(y.dtype).eps * _median(xp.abs(y[:, 0]), weights)
        settled = cutoff <= xp.maximum(1e-7 * xp.mean(size, where=weights > 0), rounding)
        ratio = xp.minimum(size / xp.where(settled, 1, cutoff), 1)
        bisquare = xp.where(ratio <= 0.001, 1, xp.where(ratio <= 0.999, (1 - ratio**2) ** 2, 0))
        return xp.where(settled, robust, bisquare), None

    robust = xp.ones_like(weights)
    if xp is not np:
        return jax.lax.scan(one_pass, robust, length=smoother.settings.robust_passes)[0]
    for _ in range(smoother.settings.robust_passes):
        previous, (robust, _) = robust, one_pass(robust, None)
        if np.array_equal(previous, robust):
            break
    return robust


def inflation(errors: Numbers, weights: Numbers, robust: Numbers) -> Numbers:
    """R's factor 1 / mean ψ′, by which down-weighted residuals are scaled back up to the noise."""
    xp = namespace(errors, weights)
    size = xp.abs(errors[:, 0]) * xp.sqrt(xp.where(weights > 0, weights, 1))
    cutoff = (6 * _median(size, weights)) ** 2 / 5
    root = xp.where(robust > 0, xp.sqrt(xp.where(robust > 0, robust, 1)), 0)
    slope = (1 - xp.where(cutoff > 0, size**2 / xp.where(cutoff > 0, cutoff, 1), 0)) * root
    return 1 / xp.mean(slope, where=weights > 0)


def _median(values: Numbers, weights: Numbers) -> Numbers:
    xp = namespace(values, weights)
    return xp.nanmedian(xp.where(weights > 0, values, xp.nan))
