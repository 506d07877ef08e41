"""A function's slope along a line, by finite differences that choose their own steps.

Steps climb a geometric ladder from the rounding level. The lowest rungs measure the noise in f. Each rung
then gives an extrapolated slope with an error bar, and a longer step is believed only while it agrees with
every shorter one. So neither the units of θ nor those of f matter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Not a power of two, so that the rounding errors of the rungs are unrelated.
_RATIO = 3.7
# In float64, rounding does not hold f still over a step this long, and then move it by this many grains.
_PLATEAU = 1e-10
_JUMP = 1e6


class Estimate(NamedTuple):
    value: float
    error: float
    step: float = math.nan


UNKNOWN = Estimate(math.nan, math.inf)


class Slope(NamedTuple):
    """What the values of f say about one direction."""

    central: Estimate
    near: Estimate  # the same, from steps no longer than θ itself
    left: Estimate
    right: Estimate
    bend: float  # how much the slope changes over the chosen step
    rungs: list[Estimate]  # the central estimate of every rung, believed or not
    steps: np.ndarray
    rises: np.ndarray  # f(θ + step) − f(θ)

    @property
    def flat(self) -> bool:
        return self.central.value == 0 and self.bend == 0

    @property
    def kinked(self) -> bool:
        left = self.left
        right = self.right
        blur = 4 * (left.error + right.error) + 1e-6 * max(abs(left.value), abs(right.value))
        return abs(right.value - left.value) > blur


def measure(
    f: Callable[[float], tuple[float, float]],
    centre: float,
    eps: float,
    first: float,
    rungs: int,
    jumps: bool,
) -> Slope:
    """Climb from the step `first`. `f(t)` gives the step as it was rounded, and the value there.

    A step of 1 changes θ by about itself. At most 2 · `rungs` values are asked for. If f may have
    `jumps`, as `round` has, then a long flat stretch that ends in one is real, and its slope is 0.
    """
    ladder: list[tuple[float, float, float]] = []
    step = first
    still = 0.0  # the longest step so far over which f has stood still
    while True:
        (step, up), (_, down) = f(step), f(-step)
        if not math.isfinite(up + down):
            return _read(ladder, centre, eps)
        move = max(abs(up - centre), abs(down - centre))
        if jumps and still >= _PLATEAU and still == ladder[-1][0] and move > _JUMP * eps * abs(centre):
            return _level(ladder, Estimate(0.0, eps * abs(centre) / still, still))
        ladder.append((step, up - centre, down - centre))
        if not any(rise or fall for _, rise, fall in ladder):
            still = step
        if len(ladder) == rungs:
            return _read(ladder, centre, eps)
        if step >= 0.01:
            slope = _read(ladder, centre, eps)
            precise = slope.central.error < 1e-9 * (abs(slope.central.value) + slope.bend)
            if precise or step > _RATIO**4 * slope.central.step or step > 1e15:
                return slope
        # Steps that f cannot see are passed over quickly.
        step *= _RATIO**3 if up == centre == down else _RATIO


def _level(ladder: list[tuple[float, float, float]], zero: Estimate) -> Slope:
    steps, up, _ = np.array(ladder).T
    return Slope(zero, zero, zero, zero, 0.0, [], steps, up)


def _read(ladder: list[tuple[float, float, float]], centre: float, eps: float) -> Slope:
    steps, up, down = np.array(ladder).reshape(-1, 3).T
    if len(steps) < 4:
        return Slope(UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 0.0, [], steps, up)
    with np.errstate(all="ignore"):
        noise = np.maximum(_noise(steps, up, down), eps * (abs(centre) + abs(up) + abs(down)))
        rungs = _extrapolate(steps, (up - down) / (2 * steps), noise / steps, 2)
        left, right = (_best(_extrapolate(steps, rise / steps, 3 * noise / steps, 1)) for rise in (-down, up))
    central = _best(rungs)
    near = _best([rung for rung in rungs if rung.step <= 1])
    if not np.any((abs(up) + abs(down))[steps <= 0.1]) and not abs(central.value) > 100 * central.error:
        return _level(ladder, Estimate(0.0, eps * abs(centre), 1.0))._replace(rungs=rungs)
    at = min(np.searchsorted(steps, central.step), len(steps) - 1)
    curve = abs(up[at] + down[at])
    if curve > 10 * noise[at]:
        bend = float(curve / steps[at])
    else:
        bend = 0.0
    return Slope(central, near, left, right, bend, rungs, steps, up)


def _noise(steps: np.ndarray, up: np.ndarray, down: np.ndarray) -> float:
    """What a parabola through θ fails to explain on the lowest rungs. Each side has its own, as at a kink."""
    moving = np.flatnonzero(abs(up) + abs(down))
    if not len(moving):
        return 0.0
    # If f stood still at first, its first move is one grain of its rounding.
    if moving[0]:
        grain = max(abs(up[moving[0]]), abs(down[moving[0]]))
    else:
        grain = 0.0
    misfits = [0.0]
    for i in range(moving[0], min(moving[0] + 4, len(steps) - 2)):
        t = steps[i : i + 3] / steps[i]
        blind = np.cross(t, t**2)
        misfits += [abs(blind @ rise[i : i + 3]) / np.linalg.norm(blind) for rise in (up, down)]
    return max(3 * max(misfits), grain / _RATIO**2)


def _extrapolate(steps: np.ndarray, slopes: np.ndarray, rounding: np.ndarray, order: int) -> list[Estimate]:
    """Richardson's estimate at each rung. Its distance from the next one bounds its truncation error."""
    gain = (steps[1:] / steps[:-1]) ** order - 1
    values = slopes[:-1] + (slopes[:-1] - slopes[1:]) / gain
    errors = 2 * rounding[:-2] + abs(np.diff(values)) / 2
    return [Estimate(*map(float, rung)) for rung in zip(values, errors, steps, strict=False)]


def _best(rungs: list[Estimate]) -> Estimate:
    """The tightest estimate among those that agree with all the shorter steps."""
    best = UNKNOWN
    low = -math.inf
    high = math.inf
    for rung in rungs:
        low = max(low, rung.value - 2 * rung.error)
        high = min(high, rung.value + 2 * rung.error)
        # Once truncation has taken over, a later small error is a plateau of f seen from afar.
        if not low <= high or rung.error > 30 * best.error > 0:
            break
        if rung.error <= best.error:
            best = rung
    return best
