"""Exact arithmetic on dates, durations and whole numbers too large for float64."""

from fractions import Fraction

import numpy as np

# Beyond this, float64 rounds whole numbers.
MOST_EXACT = 2**53
DAY = "D"

# NumPy's units: the word for each, and its length in nanoseconds. Months and years have their mean length.
_SECOND = Fraction(10**9)
_UNITS = {
    "Y": ("year", 31_556_952 * _SECOND),
    "M": ("month", 2_629_746 * _SECOND),
    "W": ("week", 604_800 * _SECOND),
    "D": ("day", 86_400 * _SECOND),
    "h": ("hour", 3_600 * _SECOND),
    "m": ("minute", 60 * _SECOND),
    "s": ("second", _SECOND),
    "ms": ("millisecond", _SECOND / 10**3),
    "us": ("microsecond", _SECOND / 10**6),
    "ns": ("nanosecond", _SECOND / 10**9),
    "ps": ("picosecond", _SECOND / 10**12),
    "fs": ("femtosecond", _SECOND / 10**15),
    "as": ("attosecond", _SECOND / 10**18),
}


def unit_of(times: np.ndarray) -> str:
    """The unit in which dates or durations are stored, as NumPy writes it."""
    unit, multiple = np.datetime_data(times.dtype)
    if multiple == 1:
        return unit
    return f"{multiple}{unit}"


def word_for(unit: str) -> str:
    """Such as "day"."""
    if unit in _UNITS:
        return _UNITS[unit][0]
    return f"{unit} step"


def nanoseconds_in(unit: str) -> Fraction:
    name, multiple = np.datetime_data(f"m8[{unit}]")
    return multiple * _UNITS[name][1]


def earliest(dates: np.ndarray) -> int:
    """The first of the dates, in nanoseconds since 1970."""
    return int(int(dates.min().astype(np.int64)) * nanoseconds_in(unit_of(dates)))


def elapsed(times: np.ndarray, unit: str = DAY, since: Fraction | int = 0) -> np.ndarray:
    """Dates or durations as a count of `unit`, less `since` nanoseconds.

    Whole ticks are subtracted before anything is rounded, so no digit is lost to a distant origin.
    """
    tick = nanoseconds_in(unit_of(times))
    whole, rest = divmod(since, tick)
    ticks = less(times.astype(np.int64), whole) - float(rest / tick)
    ratio = tick / nanoseconds_in(unit)
    return ticks * float(ratio.numerator) / float(ratio.denominator)


def as_dates(nanoseconds: list[int]) -> np.ndarray:
    """The dates that lie so long after 1970 began. Nanoseconds reach only from 1678 to 2261."""
    if max(map(abs, nanoseconds)) < 2**63:
        return np.array(nanoseconds, "M8[ns]")
    return np.array([count // 1000 for count in nanoseconds], "M8[us]")


def less(counts: np.ndarray, origin: int) -> np.ndarray:
    """counts − origin as floats, in two halves that can neither overflow nor round."""
    if counts.dtype != np.uint64:
        counts = counts.astype(np.int64)
    high, low = (half.astype(np.int64) for half in np.divmod(counts, 2**32))
    origin_high, origin_low = divmod(origin, 2**32)
    return (high - origin_high) * 2.0**32 + (low - origin_low)


def is_huge(values: np.ndarray) -> bool:
    """Whether these are whole numbers that float64 would round."""
    if values.dtype.kind not in "iu":
        return False
    return max(-int(values.min(initial=0)), int(values.max(initial=0))) > MOST_EXACT


def blur_of(counts: np.ndarray) -> float:
    """Rounding to float64 moves a count by this share of the shortest step between two."""
    counts = np.unique(counts)
    if len(counts) == 1:
        return 0.0
    step = np.diff(counts).astype(np.uint64).min()
    return np.spacing(np.abs(counts.astype(float)).max()) / step
