"""The part of a prior that is not smooth: Σ l1 |θ − mean|, with θ between a lower and an upper bound.

Each coefficient has up to three corners, at its mean and at its bounds. Between them its penalty is straight.
"""

from typing import NamedTuple

import numpy as np

from .._core.precision import namespace
from .._core.types import Numbers

# A slope within this many roundings of l1 counts as none.
_ROUNDINGS = 16


class Corners(NamedTuple):
    """Each field has θ's shape. The arrays may be NumPy's or JAX's."""

    mean: Numbers
    l1: Numbers
    lower: Numbers
    upper: Numbers

    def clip(self, theta: Numbers) -> Numbers:
        """The nearest θ within the bounds."""
        return namespace(self, theta).clip(theta, self.lower, self.upper)

    def holds(self, theta: Numbers) -> Numbers:
        """Which coefficients lie at a corner."""
        return (theta <= self.lower) | (theta >= self.upper) | ((theta == self.mean) & (self.l1 > 0))

    def corner(self, theta: Numbers) -> Numbers:
        """The corner at which each held coefficient lies. It moves when that corner does."""
        xp = namespace(self, theta)
        return xp.where(theta <= self.lower, self.lower, xp.where(theta >= self.upper, self.upper, self.mean))

    def change(self, theta: Numbers, step: Numbers) -> Numbers:
        """How a step changes the penalty, without the rounding of a difference."""
        xp = namespace(self, theta)
        away = theta - self.mean
        crosses = xp.sign(away + step) != xp.sign(away)
        growth = xp.where(crosses, xp.abs(away + step) - xp.abs(away), xp.sign(away) * step)
        return xp.sum(self.l1 * growth)

    def slope(self, theta: Numbers, gradient: Numbers) -> Numbers:
        """The objective's slope on the side where it falls, or 0. `gradient` is that of its smooth part."""
        xp = namespace(self, theta, gradient)
        rightwards = gradient + xp.where(theta >= self.mean, self.l1, -self.l1)
        leftwards = gradient + xp.where(theta > self.mean, self.l1, -self.l1)
        rounding = _ROUNDINGS * np.finfo(gradient.dtype).eps * self.l1
        rises = (rightwards < -rounding) & (theta < self.upper)
        falls = (leftwards > rounding) & (theta > self.lower)
        return xp.where(rises, rightwards, xp.where(falls, leftwards, 0))

    def neighbours(self, theta: Numbers, slope: Numbers) -> tuple[Numbers, Numbers]:
        """The corners on either side. A coefficient at its mean is taken to go down the slope."""
        xp = namespace(self, theta, slope)
        side = xp.where(theta == self.mean, -slope, theta - self.mean)
        kink = self.clip(self.mean)
        below = xp.where((self.l1 > 0) & (side > 0), kink, self.lower)
        above = xp.where((self.l1 > 0) & (side < 0), kink, self.upper)
        return below, above

    def seen_from(self, theta: Numbers) -> "Corners":
        """The same corners, for a step from θ."""
        return Corners(self.mean - theta, self.l1, self.lower - theta, self.upper - theta)

    def fixing(self, fixed: Numbers) -> "Corners":
        """The same corners, with some entries bound to be 0."""
        xp = namespace(self, fixed)
        return self._replace(lower=xp.where(fixed, 0, self.lower), upper=xp.where(fixed, 0, self.upper))
