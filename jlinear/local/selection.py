"""Choosing τ or the span by a criterion that needs one fit, and no refits, for each candidate."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from .robust import residuals_from
from .settings import Settings, column_scales
from .smoother import Sites, Smoother
from .uncertainty import leverages

CRITERIA = ("loo", "gcv", "aicc")
# Beyond this many rows, the choice is made on a sample. The first is for data that a fast method can take.
SAMPLE_ROWS = {"fast": 2**16, "direct": 2**12}
_STEP = math.log(1.5)
# A bandwidth of this many times a column's range gives all its values the same weight, to six digits.
_FLAT = 1e3


class Curve(NamedTuple):
    """A criterion at each candidate that was tried, in ascending order, and the candidate that won.

    With one τ for each predictor, the candidates are multiples of the chosen vector.
    """

    parameter: str
    criterion: str
    candidates: np.ndarray
    scores: np.ndarray
    best: float


class Choice(NamedTuple):
    """The smoothing that a criterion favours."""

    value: Any
    curve: Curve
    end: str | None  # "smallest" or "largest", if the best candidate was that
    irrelevant: np.ndarray | None = None


class Score(NamedTuple):
    """How one candidate fared."""

    log: float  # the logarithm of the criterion, or AICc itself
    leverage: float  # the mean
    losses: np.ndarray  # each row's part of the leave-one-out error


@dataclasses.dataclass(frozen=True)
class Trial:
    """The rows on which candidates are scored."""

    sites: Sites
    y: np.ndarray
    weights: np.ndarray
    settings: Settings
    criterion: str
    shrink: float  # the best bandwidth for all the rows, over the best for these

    @classmethod
    def of(cls, whole: Smoother, y: np.ndarray, weights: np.ndarray, criterion: str) -> "Trial":
        """The rows that have weight, or a seeded sample of them, in float64."""
        sites, rows = whole.sites, np.flatnonzero(weights)
        count, most = len(rows), SAMPLE_ROWS["fast" if whole.fast_method(len(rows)) else "direct"]
        if count > most:
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        x, at, y, weights = (a[rows].astype(float) for a in (sites.x, sites.at, y, weights))
        sample = Sites(x, None if sites.coordinates is None else at, sites.scale.astype(float))
        # Squared bias grows as τ⁴, or τ⁸ at degree 2, and variance falls as 1 / (n τᵈ).
        shrink = (len(rows) / count) ** (1 / (at.shape[1] + (8 if whole.settings.degree == 2 else 4)))
        return cls(sample, y, weights / weights.mean(), whole.settings, criterion, shrink)

    @property
    def extents(self) -> np.ndarray:
        """The range of each coordinate, in the units of τ."""
        return np.ptp(self.sites.at, axis=0) / self.sites.scale

    def score(self, tau: Any = None, span: float | None = None) -> Score:
        """The criterion for a fixed τ or a span. With several responses, it is their geometric mean."""
        y, w, n = self.y, self.weights[:, None], len(self.y)
        settings = self.settings if span is None else self.settings.with_span(span, n, self.sites.x.shape[1])
        smoother = Smoother(self.sites, settings, tau)
        fit = smoother.fit(smoother.own_queries, y, self.weights)
        errors = residuals_from(y, fit.coefficients[:, 0])
        leverage = leverages(smoother, fit.influence, self.weights)[:, None]
        # Leaving a row out divides its residual by 1 − Lᵢᵢ. A row that fits itself is judged by the mean.
        alone = leverage > 1 - 1e-7
        left_out = np.where(alone, y - np.mean(w * y, axis=0), errors / np.where(alone, 1, 1 - leverage))
        # Below this, errors are rounding, and all candidates tie.
        floor = 1e-22 * np.var(y, axis=0) + 1e-30 * np.mean(y**2, axis=0) + 1e-300
        squares = w * (left_out if self.criterion == "loo" else errors) ** 2
        log, df = np.log(np.maximum(squares.mean(axis=0), floor)).mean(), leverage.sum()
        if alone.mean() > 0.05 or (self.criterion == "aicc" and df >= n - 2):
            log = np.inf
        elif self.criterion == "gcv":
            log -= 2 * math.log(1 - df / n)
        elif self.criterion == "aicc":
            log += 1 + 2 * (df + 1) / (n - df - 2)
        return Score(float(log), df / n, np.sum(w * left_out**2 / floor, axis=1))

    def curve(self, parameter: str, logs: dict[float, float], best: float, factor: float) -> Curve:
        """Scores by the logarithm of their candidate, as a user sees them."""
        candidates, scores = np.array(sorted(logs.items())).T
        scores = scores if self.criterion == "aicc" else np.exp(scores)
        return Curve(parameter, self.criterion, factor * np.exp(candidates), scores, factor * math.exp(best))


def choose_tau(trial: Trial) -> Choice:
    """One τ for all the predictors."""
    logs, best, end = _search(lambda log: trial.score(math.exp(log)), *_tau_range(trial.extents))
    curve = trial.curve("tau", logs, best, 1.0 if end == "largest" else trial.shrink)
    return Choice(curve.best, curve, end)


def choose_span(trial: Trial) -> Choice:
    """The share of rows in each neighbourhood."""
    (n, d), axes = trial.sites.x.shape, trial.sites.at.shape[1]
    least = min((trial.settings.least_neighbours(d) + 1) / n, 1)
    logs, best, end = _search(lambda log: trial.score(span=math.exp(log)), math.log(least), 0, 0.01)
    curve = trial.curve("span", logs, best, 1.0 if end == "largest" else trial.shrink**axes)
    return Choice(curve.best, curve, end)


def choose_each_tau(trial: Trial) -> Choice:
    """One τ for each predictor, by L-BFGS on log τ from the best common multiple of their SDs."""
    spread = column_scales(trial.sites.at, trial.weights, "std") / trial.sites.scale
    flat = _FLAT * np.where(trial.extents > 0, trial.extents, 1)
    low, high = _tau_range(trial.extents / spread)
    logs = _scan(lambda log: trial.score(spread * math.exp(log)), low, high)
    tau = _descend(trial, spread * math.exp(min(logs, key=logs.__getitem__)), flat, trial.extents > 0)

    # A huge τ alone proves nothing: a linear effect has one too. So each column is also left out in turn.
    irrelevant, kept = np.zeros(len(tau), bool), trial.score(tau)
    for j in np.argsort(-tau / flat):
        without = _without(trial, irrelevant | (np.arange(len(tau)) == j)).score(tau)
        change = without.losses - kept.losses
        if math.isfinite(kept.log) and change.mean() <= 2 * change.std() / math.sqrt(len(change)):
            irrelevant[j], kept = True, without
    if np.any(tau[irrelevant] < 0.999 * flat[irrelevant]):
        tau = _descend(trial, tau, flat, ~irrelevant & (trial.extents > 0))

    logs = {log: trial.score(tau * math.exp(log)).log for log in _STEP * np.arange(-2, 4)}
    end = "largest" if np.all(tau >= 2 * trial.extents) else None if logs[-_STEP] < np.inf else "smallest"
    return Choice(tau * trial.shrink, trial.curve("multiple of tau", logs, 0, 1.0), end, irrelevant)


def _tau_range(extents: np.ndarray) -> tuple[float, float]:
    """From far below any spacing of the rows, to where the fit is nearly the global one."""
    high = math.log(4 * np.linalg.norm(extents) or 1)
    return high - 30, high


def _scan(score: Callable[[float], Score], low: float, high: float) -> dict[float, float]:
    """Step down from the widest candidate. A rise does not end the scan, since finer structure may follow."""
    logs: dict[float, float] = {}
    leverage = 0.0
    for log in np.append(np.arange(high, low, -_STEP), low).tolist():
        previous, (logs[log], leverage, _) = leverage, score(log)
        worse = logs[log] > min(logs.values())
        # Tied rows are never fitted one by one, so there the leverage stops growing instead.
        stalled = len(logs) > 8 and 0 <= leverage - previous < 1e-9 * leverage and log < high - 20
        if logs[log] == np.inf or (worse and leverage > 0.4) or stalled:
            break
    return logs


def _search(
    score: Callable[[float], Score], low: float, high: float, tolerance: float = 1e-4
) -> tuple[dict[float, float], float, str | None]:
    """Scan, then refine between the best candidate's neighbours."""
    logs = _scan(score, low, high)
    usable = [log for log, value in logs.items() if value < np.inf] or [high]
    i = int(np.argmin([logs[log] for log in usable]))
    if i in (0, len(usable) - 1):
        return logs, usable[i], "smallest" if i else "largest"
    found = minimize_scalar(
        lambda log: min(score(log).log, 1e3),
        bounds=(usable[i + 1], usable[i - 1]),
        options={"xatol": tolerance},
    )
    logs[found.x] = found.fun
    return logs, min(logs, key=logs.__getitem__), None


def _descend(trial: Trial, tau: np.ndarray, flat: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Tune the free entries of τ, and smooth the other predictors away."""

    def full(logs: np.ndarray) -> np.ndarray:
        result = flat.copy()
        result[free] = np.exp(logs)
        return result

    start = np.log(tau[free])
    worst = trial.score(full(start)).log + 1
    if not free.any() or worst == np.inf:
        return full(start)
    # Differences reuse the compiled fit and its fast methods, where autodiff would compile for seconds.
    found = minimize(
        lambda logs: min(trial.score(full(logs)).log, worst),
        start,
        method="L-BFGS-B",
        bounds=list(zip(start - 8, np.log(flat[free]), strict=True)),
        options={"eps": 1e-6, "ftol": 1e-10, "gtol": 1e-5, "maxiter": 50},
    )
    return full(found.x)


def _without(trial: Trial, columns: np.ndarray) -> Trial:
    """The trial with these coordinates made constant."""
    at = np.where(columns, 0, trial.sites.at)
    field = "x" if trial.sites.coordinates is None else "coordinates"
    return dataclasses.replace(trial, sites=dataclasses.replace(trial.sites, **{field: at}, orders=[]))
