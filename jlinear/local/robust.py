"""Robust passes as in R: refit with weights that fall to zero for large residuals.

A gross outlier drags the first fit so far that its neighbours lose their weight with it, and R may never
recover. So the passes are also tried from a start without such rows, which is kept if it fits clearly better.
"""

from collections.abc import Callable

import jax
import numpy as np

from .._core import flow
from .._core.precision import Numbers, namespace
from .._core.status import Status
from .equations import Polynomials
from .smoother import Smoother

# A residual of this many typical ones is gross. Such rows go largest first, in at most this many rounds.
_GROSS, _ROUNDS = 100, 200


def residuals(y: Numbers, fit: Polynomials, alone: Numbers | None = None) -> Numbers:
    """y less its fit at each row. A row without neighbours is fitted by `alone`, or else by itself."""
    empty = (fit.status == Status.NO_NEIGHBOURS.value)[:, None]
    return y - namespace(y, fit).where(empty, y if alone is None else alone, fit.coefficients[:, 0])


def robust_weights(smoother: Smoother, y: Numbers, weights: Numbers) -> Numbers:
    """Each row's weight from 0 to 1 after the passes. y is (m, 1)."""
    passes = Passes(smoother, y, weights)
    fixed = passes if passes.xp is np else Passes(*jax.lax.stop_gradient((smoother, y, weights)))
    return passes.run(fixed.start())


class Passes:
    """The passes over one response. With `alone`, a fit for rows without neighbours, they are lowess's."""

    def __init__(self, smoother: Smoother, y: Numbers, weights: Numbers, alone: Numbers | None = None):
        self.xp = xp = namespace(y, weights)
        self.smoother, self.weights, self.alone = smoother, weights, alone
        self.own, self.known = smoother.locate(smoother.points), dict[bytes, tuple[Numbers, ...]]()
        level, info = y[:, 0] if xp is np else jax.lax.stop_gradient(y[:, 0]), xp.finfo(y.dtype)
        middle, self.eps = _median(level, weights), float(info.eps)
        apart = xp.where(level != middle, weights, 0)
        self.spread = _median(xp.abs(level - middle), xp.where(apart.any(), apart, weights))
        self.rounding = 16 * self.eps * _median(xp.abs(level), weights)
        # Farther than this is no more of an outlier, and could overflow.
        far = xp.minimum(self.spread, float(info.max) * self.eps**3) / self.eps**2
        self.y = xp.clip(y, middle - far, middle + far) if alone is None else y

    def run(self, robust: Numbers) -> Numbers:
        """The weights after the passes, from these."""
        if self.xp is not np:
            count = self.smoother.settings.robust_passes
            return jax.lax.scan(lambda robust, _: (self._reweigh(robust), None), robust, length=count)[0]
        for _ in range(self.smoother.settings.robust_passes):
            previous, robust = robust, self._reweigh(robust)
            if np.array_equal(previous, robust):
                break
        return robust

    def start(self) -> Numbers:
        """Ones, as in R, or 0 for the gross outliers if R's passes would not get over them."""
        xp, present, ones, kept = self.xp, self.weights > 0, self.xp.ones_like(self.weights), self._peel()

        def outcome(start: Numbers) -> Numbers:
            size, _, empty = self._sizes(self.run(start))
            most = 10 * self.spread  # A miss by more than this is no worse, nor is having no fit.
            return xp.where(empty & (self.alone is None), most, xp.minimum(size, most))

        def better() -> Numbers:
            each: Callable = map if xp is np else jax.lax.map
            plain, peeled = each(outcome, xp.stack([ones, kept]))
            typical = self._typical(peeled, self.weights)
            gained = xp.sum(present & (plain > peeled + typical))
            lost = xp.sum(present & (peeled > xp.maximum(plain + typical, 6 * typical)))
            return xp.where(gained > 2 * lost, kept, ones)

        return flow.when(xp.any(kept == 0), better, ones)

    def _peel(self) -> Numbers:
        """0 for each gross outlier. The largest go first, and a row that was only their neighbour returns."""
        xp = self.xp

        def advance(state: tuple[Numbers, ...]) -> tuple[Numbers, ...]:
            kept, _, rounds = state
            (size, leverage, empty), weights = self._sizes(kept), self.weights * kept
            # A row at the edge pulls the fit to itself, which hides its residual.
            size = size / xp.sqrt(xp.maximum(1 - leverage, 1e-4))
            gross = (size > _GROSS * self._typical(size, weights)) & (self.weights > 0)
            worst = size > 0.6 * xp.max(xp.where(weights > 0, size, 0))
            out = xp.where(kept > 0, gross & worst, gross | empty)
            few = 2 * xp.sum(out) < xp.sum(self.weights > 0)
            now = xp.where(few, (~out).astype(kept.dtype), kept)
            return now, xp.any(now != kept), rounds + 1

        start = xp.ones_like(self.weights), xp.ones((), bool), xp.zeros((), np.int32)
        return flow.while_loop(lambda state: state[1] & (state[2] < _ROUNDS), advance, start)[0]

    def _typical(self, size: Numbers, weights: Numbers) -> Numbers:
        """The median residual, unless outliers have swollen it or it is mere rounding."""
        least = self.xp.maximum(self.eps**0.5 * self.spread, self.rounding)
        return self.xp.maximum(self.xp.minimum(_median(size, weights), self.spread), least)

    def _reweigh(self, robust: Numbers) -> Numbers:
        xp, size = self.xp, self._sizes(robust)[0]
        cutoff = 6 * _median(size, self.weights)
        # Once most rows are fitted exactly, further weights would be set by rounding alone. One huge y sets
        # off lowess's test of that, so elsewhere no row counts for more than y's spread.
        counted = xp.minimum(size, self.spread) if self.alone is None else size
        settled = cutoff <= xp.maximum(1e-7 * xp.mean(counted, where=self.weights > 0), self.rounding)
        cutoff = xp.where(settled, 1, cutoff)
        ratio = xp.minimum(size, cutoff) / cutoff
        bisquare = xp.where(ratio <= 0.001, 1, xp.where(ratio <= 0.999, (1 - ratio**2) ** 2, 0))
        return xp.where(settled, robust, bisquare)

    def _sizes(self, robust: Numbers) -> tuple[Numbers, ...]:
        """Each row's |residual|, its leverage, and whether it has no neighbours. The host fits each once."""
        if (key := robust.tobytes() if self.xp is np else b"") and key in self.known:
            return self.known[key]
        xp, weights = self.xp, self.weights * robust
        fit = self.smoother.fit(self.own, self.y, weights)
        leverage = (
            weights * fit.influence[:, 0] * xp.asarray(self.smoother.settings.kernel.peak(weights.dtype))
        )
        size = xp.abs(residuals(self.y, fit, self.alone)[:, 0])
        found = size, leverage, fit.status == Status.NO_NEIGHBOURS.value
        if key and len(self.known) < 16:
            self.known[key] = found
        return found


def inflation(errors: Numbers, weights: Numbers, robust: Numbers) -> Numbers:
    """R's factor 1 / mean ψ′, by which down-weighted residuals are scaled back up to the noise."""
    xp = namespace(errors, weights)
    size = xp.abs(errors[:, 0]) * xp.sqrt(xp.where(weights > 0, weights, 1))
    cutoff = (6 * _median(size, weights)) ** 2 / 5
    root = xp.where(robust > 0, xp.sqrt(xp.where(robust > 0, robust, 1)), 0)
    size = xp.where(robust > 0, size, 0)  # A huge one would overflow.
    slope = (1 - xp.where(cutoff > 0, size**2 / xp.where(cutoff > 0, cutoff, 1), 0)) * root
    return 1 / xp.mean(slope, where=weights > 0)


def _median(values: Numbers, weights: Numbers) -> Numbers:
    xp = namespace(values, weights)
    return xp.nanmedian(xp.where(weights > 0, values, xp.nan))
