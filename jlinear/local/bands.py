"""From standard errors to a band: the correction of bias, and the width that covers a whole curve."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit

from .batches import take
from .geometry import Points
from .polynomial import count_terms
from .regression import Regression
from .settings import MAX_TERMS
from .smoother import Smoother

_PROBES, _FEWEST_DF = 12, 1.0
_FEWEST_STEPS, _MOST_STEPS = 512, 2**17


class Band(NamedTuple):
    """A band at each query, with a last axis for the response."""

    centre: np.ndarray
    stderr: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def for_band(smoother: Smoother, correct_bias: bool, target: int) -> Smoother:
    """The smoother whose coefficient `target` is a band's centre, and gets the standard error.

    Calonico, Cattaneo and Farrell subtract the bias that a fit of the next degree finds, and add that
    estimate's noise to the variance. With one bandwidth for both, the result is that fit itself. A line's
    slope is as biased as a parabola's, so a slope's correction starts from the parabola.
    """
    degree, predictors = smoother.settings.degree, smoother.points.x.shape[1]
    if target and not degree:
        raise ValueError("a fit of degree 0 has no slope; raise the degree")
    degree = max(degree, 2 * bool(target)) + 1 if correct_bias else degree
    if (terms := count_terms(predictors, degree)) > MAX_TERMS:
        raise ValueError(
            f"correct_bias fits degree {degree}, which has {terms} terms here, and the most is {MAX_TERMS}; "
            "drop columns"
        )
    return smoother._replace(
        settings=dataclasses.replace(smoother.settings, degree=degree),
        geometry=dataclasses.replace(smoother.geometry, degree=degree, target=target),
    )


def local_df(regression: Regression, points: Points) -> np.ndarray:
    """The degrees of freedom of a robust variance, which are fewest at the edges.

    Satterthwaite's are (Σ l²)² / Σ l⁴. For the weights of a local polynomial that is near 1 / Σ l².
    """
    smoother, weights = regression.smoother.for_values(), regression.weights
    weights = weights if regression.robust is None else weights * regression.robust
    ones = np.ones_like(weights)[:, None]
    squares = smoother.fit(smoother.locate(points), ones, weights, ones).variance[:, 0]
    # Rounding them lets many queries share one quantile, which is slow to find.
    return np.exp(np.round(np.log(_FEWEST_DF + 1 / np.maximum(squares, 1e-30)), 3))


def path_length(smoother: Smoother, weights: np.ndarray, points: Points) -> tuple[float, float]:
    """How far the fit's normalised weights turn on a path through the queries, and how many places it has.

    With one predictor the path is all of their range. The weights are never built: smoothing a few columns
    of seeded noise projects them at random, which keeps a path's length on average.
    """
    line = points.x.shape[1] == 1 and points.coordinates is None
    path = _range_of(smoother, points.x) if line else take(points, _tour(points.at / smoother.geometry.tau))
    noise = np.empty((len(weights), _PROBES), weights.dtype)
    order = np.lexsort(smoother.points.at.T)  # The rows' own order then makes no difference.
    noise[order] = np.random.default_rng(0).standard_normal(noise.shape, np.float32)
    noise /= np.sqrt(np.where(weights > 0, weights, 1))[:, None]
    found = smoother.fit(smoother.locate(path), noise, weights).coefficients[:, smoother.geometry.target]
    found = found[(sizes := np.linalg.norm(found, axis=1)) > 0] / sizes[sizes > 0, None]
    chords = np.linalg.norm(np.diff(found, axis=0), axis=1)
    return float(2 * np.arcsin(np.minimum(chords / 2, 1)).sum()), math.inf if line else len(points.x)


def _range_of(smoother: Smoother, x: np.ndarray) -> Points:
    """Steps of a small part of a bandwidth where the rows are, and even ones across any gap."""
    rows, (low, high), settings = np.sort(smoother.points.x[:, 0]), (x.min(), x.max()), smoother.settings
    rows = rows[(rows >= low) & (rows <= high)]
    widths = (
        len(rows) / settings.neighbours if settings.neighbours else (high - low) / smoother.geometry.tau[0]
    )
    steps = int(np.clip(min(32 * widths, 4 * len(rows)), _FEWEST_STEPS, _MOST_STEPS)) // 2
    places = np.union1d(rows[:: len(rows) // steps + 1], np.linspace(low, high, steps, dtype=x.dtype))
    return Points(places[:, None], None)


def _tour(at: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree  # slow to load, and seldom needed

    return KDTree(at, leafsize=1).indices


def critical_values(level: float, df: np.ndarray, path: tuple[float, float] | None) -> np.ndarray:
    """How many standard errors a band spans: at each query alone, or at once along a `path_length`."""
    tail = (1 - level) / 2
    if path is not None:

        def excess(c: float) -> float:
            """Hotelling's tube: the chance of starting outside, and the expected number of crossings."""
            return 2 * ndtr(-c) + path[0] / np.pi * np.exp(-(c**2) / 2) - (1 - level)

        tail = max(ndtr(-brentq(excess, 0, 40)), tail / path[1])  # It is never worse than Bonferroni's.
    distinct, back = np.unique(df, return_inverse=True)
    return -stdtrit(distinct, tail)[back]
