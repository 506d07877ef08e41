"""The search for the τ or the span that a criterion favours."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from .criteria import Score, Scorer
from .geometry import Points
from .polynomial import count_terms
from .settings import column_scales

_STEP = math.log(1.5)
# A bandwidth of this many times a column's range gives all its values the same weight, to six digits.
_FLAT = 1e3
_DIFFERENCE = 1e-6  # in log τ. The criterion has about eleven digits, so its slope gets five.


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

    value: float | np.ndarray
    curve: Curve
    end: str | None  # "smallest" or "largest", if the best candidate was that
    for_band: float  # the smoothing of a bias-corrected band, over `value`
    irrelevant: np.ndarray | None = None


def choose_tau(scorer: Scorer) -> Choice:
    """One τ for all the predictors."""
    low, high = _tau_range(np.ptp(scorer.bulk(), axis=0))
    return _choose_one(scorer, "tau", low, high, 1e-4, 1)


def choose_span(scorer: Scorer) -> Choice:
    """The share of rows in each neighbourhood."""
    n, d = scorer.points.x.shape
    least = min((scorer.settings.least_neighbours(d) + 1) / n, 1)
    choice = _choose_one(scorer, "span", math.log(least), 0, 0.01, scorer.owners.max() + 1)
    # A band's polynomial has more terms, and needs rows to spare.
    needed = min(2 * count_terms(d, max(scorer.settings.degree + 1, 2)) / n, 1)
    return choice._replace(for_band=max(choice.for_band, needed / float(choice.value)))


def _choose_one(scorer: Scorer, name: str, low: float, high: float, tolerance: float, power: int) -> Choice:
    """The best τ or span with a logarithm in this range. It grows as this `power` of the bandwidth."""
    dfs = {}

    def score(log: float) -> Score:
        found = scorer.score(**{name: math.exp(log)})
        dfs[log] = found.leverage * len(scorer.y)
        return found

    logs, best, end = _search(score, tolerance, low, high)
    shrink = scorer.shrink**power
    if end == "largest":  # The global fit suits any number of rows.
        curve = _curve(scorer, name, logs, best, 1.0)
    else:
        curve = _curve(scorer, name, logs, best, shrink)
    tried = sorted(dfs, reverse=True)
    widest = np.interp(scorer.least_df, np.maximum.accumulate([dfs[log] for log in tried]), tried)
    for_band = min(math.exp(widest) * shrink / curve.best, scorer.undersmooth**power)
    return Choice(curve.best, curve, end, for_band)


def choose_each_tau(scorer: Scorer) -> Choice:
    """One τ for each column, by L-BFGS on log τ from the best common multiple of their SDs."""
    bulk = scorer.bulk()
    owners = scorer.owners
    spread = np.sqrt(np.bincount(owners, column_scales(bulk, scorer.weights, "std") ** 2))
    extents = np.ptp(bulk, axis=0)[np.unique(owners, return_index=True)[1]]
    flat = _FLAT * np.where(extents > 0, extents, 1)

    def score(tau: np.ndarray, scorer: Scorer = scorer) -> Score:
        return scorer.score(tau[owners])

    def tune(tau: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Tune the free entries of τ, and smooth the other predictors away."""
        fixed = np.where(free, 0, np.log(flat))
        moves = np.eye(len(tau))[:, free]
        best = np.log(tau[free])
        if free.any():
            bounds = list(zip(best - 8, np.log(flat[free]), strict=True))
            best = _descend(scorer, fixed[owners], moves[owners], best, bounds)
        return np.exp(fixed + moves @ best)

    logs = _scan(lambda log: score(spread * math.exp(log)), *_tau_range(extents / spread))
    found = [tune(spread * math.exp(start), extents > 0) for start, _ in _valleys(logs)]
    tau = min(found, key=lambda tau: score(tau).log)

    # A huge τ alone proves nothing: a linear effect has one too. So each column is also left out in turn.
    irrelevant = np.zeros(len(tau), bool)
    kept = score(tau)
    for j in np.argsort(-tau / flat):
        without = score(tau, _without(scorer, (irrelevant | (np.arange(len(tau)) == j))[owners]))
        change = without.losses - kept.losses
        if math.isfinite(kept.log) and change.mean() <= 2 * change.std() / math.sqrt(len(change)):
            irrelevant[j] = True
            kept = without
    if np.any(tau[irrelevant] < 0.999 * flat[irrelevant]):
        tau = tune(tau, ~irrelevant & (extents > 0))

    logs = {log: float(score(tau * math.exp(log)).log) for log in _STEP * np.arange(-2, 4)}
    end = None
    if np.all(tau >= 2 * extents):
        end = "largest"
    elif logs[-_STEP] == np.inf:
        end = "smallest"
    curve = _curve(scorer, "multiple of tau", logs, 0, 1.0)
    return Choice(tau[owners] * scorer.shrink, curve, end, scorer.undersmooth, irrelevant[owners])


def _curve(scorer: Scorer, parameter: str, logs: dict[float, float], best: float, factor: float) -> Curve:
    """Scores by the logarithm of their candidate, as a user sees them."""
    candidates, scores = np.array(sorted(logs.items())).T
    if scorer.criterion != "aicc":
        scores = np.exp(scores)
    values = factor * np.exp(candidates)
    # The winner is read from the candidates, since a second exp may differ in its last bit.
    winner = float(values[np.searchsorted(candidates, best)])
    return Curve(parameter, scorer.criterion, values, scores, winner)


def _tau_range(extents: np.ndarray) -> tuple[float, float]:
    """From far below any spacing of the rows, to where the fit is nearly the global one."""
    high = math.log(4 * np.linalg.norm(extents) or 1)
    return high - 30, high


def _scan(score: Callable[[float], Score], low: float, high: float) -> dict[float, float]:
    """Step down from the widest candidate. A rise does not end the scan, since finer structure may follow."""
    logs: dict[float, float] = {}
    leverage = 0.0
    for log in np.append(np.arange(high, low, -_STEP), low).tolist():
        previous = leverage
        logs[log], leverage = map(float, score(log)[:2])
        worse = logs[log] > min(logs.values())
        # Tied rows are never fitted one by one, so there the leverage stops growing instead.
        stalled = len(logs) > 8 and 0 <= leverage - previous < 1e-9 * leverage and log < high - 20
        if logs[log] == np.inf or (worse and leverage > 0.4) or stalled:
            break
    return logs


def _valleys(logs: dict[float, float]) -> list[tuple[float, tuple[float, float]]]:
    """Each local minimum of a scan that could win, with the candidates on either side of it."""
    at = [log for log, value in logs.items() if value < np.inf] or [max(logs)]
    at = [at[0], *at, at[-1]]
    best = min(logs.values())
    found = []
    for wider, here, narrower in zip(at, at[1:], at[2:], strict=False):
        lowest = (here == wider or logs[here] < logs[wider]) and logs[here] <= logs[narrower]
        # A convex valley dips at most its rise below its best candidate. A narrow one gets room beyond that.
        rise = max(logs[wider], logs[narrower]) - logs[here]
        if lowest and (logs[here] == best or logs[here] - 3 * rise < best):
            found.append((here, (narrower, wider)))
    return found


def _search(
    score: Callable[[float], Score], tolerance: float, low: float, high: float
) -> tuple[dict[float, float], float, str | None]:
    """Scan, then refine each valley by Brent's method."""
    logs = _scan(score, low, high)
    last = min((log for log, value in logs.items() if value < np.inf), default=high)
    if last == high:
        return logs, high, "largest"
    for start, bounds in _valleys(logs):
        found = minimize_scalar(
            lambda log: min(float(score(log).log), 1e3), bounds=bounds, options={"xatol": tolerance}
        )
        if found.fun < logs[start] - 1e-12:
            logs[found.x] = found.fun
    best = min(logs, key=logs.__getitem__)
    return logs, best, {last: "smallest", high: "largest"}.get(best)


def _descend(
    scorer: Scorer, fixed: np.ndarray, moves: np.ndarray, start: np.ndarray, bounds: list
) -> np.ndarray:
    """The best t by L-BFGS, where log τ = fixed + moves @ t."""

    def score(t: np.ndarray) -> float:
        return float(scorer.score(np.exp(fixed + moves @ t)).log)

    first = score(start)

    def objective(t: np.ndarray) -> tuple[float, np.ndarray]:
        if np.array_equal(t, start):
            here = first
        else:
            here = score(t)
        if here == np.inf:
            return min(first + 1, 1e3), 0 * t
        # A wider fit is usable if this one is. Differences reuse the compiled fit, where autodiff would not.
        wider = [score(t + _DIFFERENCE * step) for step in np.eye(len(t))]
        return here, (np.array(wider) - here) / _DIFFERENCE

    options = {"ftol": 1e-10, "gtol": 1e-6, "maxiter": 50}
    return minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x


def _without(scorer: Scorer, columns: np.ndarray) -> Scorer:
    """The trial with these coordinates made constant, and the predictors that they measure."""
    x, coordinates = scorer.points
    if scorer.in_predictors:
        x = np.where(columns[: x.shape[1]], 0, x)
    if coordinates is not None:
        coordinates = np.where(columns, 0, coordinates)
    return scorer._replace(points=Points(x, coordinates))
