"""A function's slope along a line, by finite differences that choose their own steps.

The steps form a geometric sequence, called the ladder, and each is a rung. They start at the rounding level,
where they measure the noise in f. Each rung then gives a slope by Richardson's extrapolation, with an error
bar. A longer step is believed only while it agrees with every shorter one. So neither the units of θ nor
those of f matter.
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
# From a step this long, the climb may end. It does once the slope is known to this share, or at the longest.
_LONG_STEP = 0.01
_PRECISE = 1e-9
_LONGEST_STEP = 1e15


class SlopeEstimate(NamedTuple):
    value: float
    error: float
    step: float = math.nan


UNKNOWN = SlopeEstimate(math.nan, math.inf)


class Slope(NamedTuple):
    """What the values of f say about one direction."""

    central: SlopeEstimate
    near: SlopeEstimate  # the same, from steps no longer than θ itself
    left: SlopeEstimate
    right: SlopeEstimate
    bend: float  # how much the slope changes over the chosen step
    rungs: list[SlopeEstimate]  # the central estimate of every rung, believed or not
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
        rounded_step, up = f(step)
        _, down = f(-step)
        step = rounded_step
        if not math.isfinite(up + down):
            return _slope_from(ladder, centre, eps)
        move = max(abs(up - centre), abs(down - centre))
        if jumps and still >= _PLATEAU and still == ladder[-1][0] and move > _JUMP * eps * abs(centre):
            return _flat_slope(ladder, SlopeEstimate(0.0, eps * abs(centre) / still, still))
        ladder.append((step, up - centre, down - centre))
        if not any(rise or fall for _, rise, fall in ladder):
            still = step
        if len(ladder) == rungs:
            return _slope_from(ladder, centre, eps)
        if step >= _LONG_STEP:
            slope = _slope_from(ladder, centre, eps)
            precise = slope.central.error < _PRECISE * (abs(slope.central.value) + slope.bend)
            if precise or step > _RATIO**4 * slope.central.step or step > _LONGEST_STEP:
                return slope
        if up == centre == down:  # Steps that f cannot see are passed over quickly.
            step *= _RATIO**3
        else:
            step *= _RATIO


def _flat_slope(ladder: list[tuple[float, float, float]], zero: SlopeEstimate) -> Slope:
    steps, up, _ = np.array(ladder).T
    return Slope(zero, zero, zero, zero, 0.0, [], steps, up)


def _slope_from(ladder: list[tuple[float, float, float]], centre: float, eps: float) -> Slope:
    steps, up, down = np.array(ladder).reshape(-1, 3).T
    if len(steps) < 4:
        return Slope(UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 0.0, [], steps, up)
    with np.errstate(all="ignore"):
        noise = np.maximum(_noise_in_f(steps, up, down), eps * (abs(centre) + abs(up) + abs(down)))
        rungs = _extrapolate(steps, (up - down) / (2 * steps), noise / steps, 2)
        left, right = (_best(_extrapolate(steps, rise / steps, 3 * noise / steps, 1)) for rise in (-down, up))
    central = _best(rungs)
    near = _best([rung for rung in rungs if rung.step <= 1])
    if not np.any((abs(up) + abs(down))[steps <= 0.1]) and not abs(central.value) > 100 * central.error:
        return _flat_slope(ladder, SlopeEstimate(0.0, eps * abs(centre), 1.0))._replace(rungs=rungs)
    at = min(np.searchsorted(steps, central.step), len(steps) - 1)
    curve = abs(up[at] + down[at])
    if curve > 10 * noise[at]:
        bend = float(curve / steps[at])
    else:
        bend = 0.0
    return Slope(central, near, left, right, bend, rungs, steps, up)


def _noise_in_f(steps: np.ndarray, up: np.ndarray, down: np.ndarray) -> float:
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
        normal = np.cross(t, t**2)  # Its product with any parabola through θ is 0.
        misfits += [abs(normal @ rise[i : i + 3]) / np.linalg.norm(normal) for rise in (up, down)]
    return max(3 * max(misfits), grain / _RATIO**2)


def _extrapolate(
    steps: np.ndarray, slopes: np.ndarray, rounding: np.ndarray, order: int
) -> list[SlopeEstimate]:
    """Richardson's estimate at each rung. Its distance from the next one bounds its truncation error."""
    gain = (steps[1:] / steps[:-1]) ** order - 1
    values = slopes[:-1] + (slopes[:-1] - slopes[1:]) / gain
    errors = 2 * rounding[:-2] + abs(np.diff(values)) / 2
    return [SlopeEstimate(*map(float, rung)) for rung in zip(values, errors, steps, strict=False)]


def _best(rungs: list[SlopeEstimate]) -> SlopeEstimate:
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
