"""Exact arithmetic on dates, durations and whole numbers too large for float64."""

import numpy as np

# Beyond this, float64 rounds whole numbers.
MOST_EXACT = 2**53


def unit_of(times: np.ndarray) -> str:
    unit, multiple = np.datetime_data(times.dtype)
    return unit if multiple == 1 else f"{multiple}{unit}"


def count_ticks(times: np.ndarray, unit: str, origin: int) -> np.ndarray:
    """Dates or durations in ticks from the origin. Whole ticks are subtracted before anything is rounded."""
    tick = np.ones((), f"m8[{unit}]")
    if unit_of(times) == unit:
        return less(times.astype(np.int64), origin)
    # Only durations come in months or years, and NumPy gives those their mean length.
    if unit_of(times)[-1] in "YM":
        times = times.astype("m8[s]")
    if unit[-1] in "YM":
        return times / tick.astype("m8[s]")
    own = np.ones((), f"m8[{unit_of(times)}]")
    if own % tick == 0 * tick:
        ratio = int(own // tick)
        return less(times.astype(np.int64), origin // ratio) * ratio - origin % ratio
    common = np.promote_types(own.dtype, tick.dtype)
    ratio = int(tick.astype(common).astype(np.int64))
    whole, rest = np.divmod(times.astype(np.int64) * int(own.astype(common).astype(np.int64)), ratio)
    return less(whole, origin) + rest / ratio


def less(counts: np.ndarray, origin: int) -> np.ndarray:
    """counts − origin as floats, in two halves that can neither overflow nor round."""
    wide = counts if counts.dtype == np.uint64 else counts.astype(np.int64)
    high, low = (half.astype(np.int64) for half in np.divmod(wide, 2**32))
    origin_high, origin_low = divmod(origin, 2**32)
    return (high - origin_high) * 2.0**32 + (low - origin_low)


def is_huge(values: np.ndarray) -> bool:
    whole = values.dtype.kind in "iu"
    return whole and max(-int(values.min(initial=0)), int(values.max(initial=0))) > MOST_EXACT


def blur_of(counts: np.ndarray) -> float:
    """Rounding to float64 moves a count by this share of the shortest step between two."""
    counts = np.unique(counts)
    step = np.diff(counts).astype(np.uint64).min() if len(counts) > 1 else 1
    return np.spacing(np.abs(counts.astype(float)).max()) / step
