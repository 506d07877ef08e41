"""Choosing τ or the span by a criterion that needs one fit, and no refits, for each candidate."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize, minimize_scalar

from .._core.precision import Numbers
from .._core.status import Status
from .batches import take
from .choice import Columns, Request
from .geometry import Points, Queries
from .polynomial import count_terms
from .serial import Series
from .settings import Settings, column_scales
from .smoother import Smoother

CRITERION_NAMES = {
    "loo": "leave-one-out",
    "gcv": "GCV",
    "aicc": "AICc",
    "correlated": "Cp for correlated noise",
}
CRITERIA = ("auto", *CRITERION_NAMES)
# Beyond this many rows, the choice is made on a sample. The first is for data that a fast method can take.
SAMPLE_ROWS = {"fast": 2**16, "direct": 2**12}
_STEP = math.log(1.5)
# A bandwidth of this many times a column's range gives all its values the same weight, to six digits.
_FLAT = 1e3
# A cubic removes little of a parabola's bias, so a band around a parabola is also given less bandwidth.
_UNDERSMOOTH = 0.7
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


class Score(NamedTuple):
    """How one candidate fared."""

    log: Numbers  # the logarithm of the criterion, or AICc itself
    leverage: Numbers  # the mean
    losses: Numbers  # each row's part of the leave-one-out error


def _judge(
    criterion: str,
    y: Numbers,
    weights: Numbers,
    errors: Numbers,
    leverage: Numbers,
    gained: Numbers = 0.0,
) -> Score:
    """The criterion, from the fit at the rows. With several responses, it is their geometric mean.

    `gained` is what Mallows's Cp adds to each response's mean square.
    """
    n = len(y)
    w = weights[:, None]
    leverage = leverage[:, None]
    # Leaving a row out divides its residual by 1 − Lᵢᵢ. A row that fits itself is judged by the mean.
    alone, df = leverage > 1 - 1e-7, leverage.sum()
    left_out = np.where(alone, y - np.mean(w * y, axis=0)[None], errors / np.where(alone, 1, 1 - leverage))
    # Below this, errors are rounding, and all candidates tie.
    floor = 1e-22 * np.var(y, axis=0) + 1e-30 * np.mean(y**2, axis=0) + 1e-300
    squares = w * (left_out if criterion == "loo" else errors) ** 2
    usable = (20 * alone.sum() <= n) & (df < (n - 2 if criterion == "aicc" else n))
    log, df = np.log(np.maximum(squares.mean(axis=0) + gained, floor)).mean(), np.where(usable, df, 0)
    if criterion == "gcv":
        log -= 2 * np.log(1 - df / n)
    elif criterion == "aicc":
        log += 1 + 2 * (df + 1) / np.where(usable, n - df - 2, 1)
    return Score(
        np.where(usable, log, np.inf), leverage.mean(), np.sum(w * left_out**2 / floor[None], axis=1)
    )


class Trial(NamedTuple):
    """The rows on which candidates are scored."""

    points: Points
    scale: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    settings: Settings
    criterion: str
    shrink: float  # the best bandwidth for all the rows, over the best for these
    noise: Sequence[Series]  # for the correlated criterion
    owners: np.ndarray  # for each coordinate, the column that it measures; a category has several
    in_predictors: bool  # whether those columns are the predictors

    @classmethod
    def of(
        cls,
        whole: Smoother,
        scale: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        criterion: str,
        noise: Sequence[Series],
        owners: np.ndarray,
        in_predictors: bool,
    ) -> "Trial":
        """The rows that have weight, or a seeded sample of them, in float64."""
        rows, settings, axes = np.flatnonzero(weights), whole.settings, owners.max() + 1
        count, most = len(rows), min(len(rows), SAMPLE_ROWS["fast"])
        like = Queries(*take(whole.points, rows[:most]))._replace(
            radius=rows[:most, None] if settings.span else None
        )
        strategy = Request(settings.method, False).strategy(
            whole.geometry, most, Columns(y.shape[1], 0), like, traced=False
        )
        # In three dimensions, even the grid is too slow to score that many rows dozens of times.
        most = most if strategy.fast and axes < 3 else SAMPLE_ROWS["direct"]
        if count > most and criterion != "correlated":  # A sample would break up the runs of noise.
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        points, y, weights = jax.tree.map(lambda a: a[rows].astype(float), (whole.points, y, weights))
        # Squared bias grows as τ⁴, or τ⁸ at degree 2, and variance falls as 1 / (n τᵈ).
        shrink = (len(rows) / count) ** (1 / (axes + (8 if settings.degree == 2 else 4)))
        if not noise:  # Correlated noise was measured in the weights' own unit.
            weights = weights / weights.mean()
        scale = scale.astype(float)
        return cls(points, scale, y, weights, settings, criterion, shrink, noise, owners, in_predictors)

    @property
    def undersmooth(self) -> float:
        """A bias-corrected band's bandwidth over the fit's, at most."""
        return _UNDERSMOOTH if self.settings.degree == 2 else 1.0

    @property
    def least_df(self) -> float:
        """The fewest degrees of freedom of the fit behind a bias-corrected band.

        A criterion smooths away a bump that the data hardly show, and no correction brings it back. So a
        band keeps the detail that a curve of ordinary roughness would be given, which grows as n^(1/5).
        """
        return (self.points.x.shape[1] + 1) * len(self.y) ** 0.2

    def bulk(self) -> np.ndarray:
        """The coordinates in the units of τ, with any gap closed that dwarfs the rest."""
        closed = np.empty_like(self.points.at)
        for column, values in zip(closed.T, self.points.at.T, strict=True):
            order = np.argsort(values)
            gaps = np.diff(values[order], prepend=values.min())
            sizes = np.sort(gaps[gaps > 0])
            huge = sizes[1:][
                (sizes[1:] > 100 * np.cumsum(sizes)[:-1]) & (np.arange(1, len(sizes)) > len(sizes) / 2)
            ]
            column[order] = np.cumsum(np.where(gaps < huge.min(initial=np.inf), gaps, 0))
        return closed / self.scale

    def score(self, tau: Numbers = None, span: float | None = None) -> Score:
        """The criterion for a fixed τ or a span."""
        settings = self.settings if span is None else self.settings.with_span(span, *self.points.x.shape)
        smoother = Smoother.of(self.points, settings, self.scale, tau)
        fit = smoother.fit(smoother.locate(self.points), self.y, self.weights)
        empty = fit.status == Status.NO_NEIGHBOURS
        errors = np.where(empty[:, None], 0, self.y - fit.coefficients[:, 0])
        leverage = self.weights * fit.influence[:, 0] * settings.kernel.peak(self.y.dtype)
        return _judge(self.criterion, self.y, self.weights, errors, leverage, self._gained(leverage))

    def _gained(self, leverage: np.ndarray) -> np.ndarray | float:
        """Mallows's Cp: a fit's mean square falls short by twice the noise that it lets through."""
        if not self.noise:
            return 0.0
        x = self.points.x[:, 0]
        return np.array([2 * np.mean(leverage * series.powers(x, leverage)[0]) for series in self.noise])

    def curve(self, parameter: str, logs: dict[float, float], best: float, factor: float) -> Curve:
        """Scores by the logarithm of their candidate, as a user sees them."""
        candidates, scores = np.array(sorted(logs.items())).T
        scores = scores if self.criterion == "aicc" else np.exp(scores)
        values = factor * np.exp(candidates)
        # The winner is read from the candidates, since a second exp may differ in its last bit.
        winner = float(values[np.searchsorted(candidates, best)])
        return Curve(parameter, self.criterion, values, scores, winner)


def choose_tau(trial: Trial) -> Choice:
    """One τ for all the predictors."""
    low, high = _tau_range(np.ptp(trial.bulk(), axis=0))
    return _choose_one(trial, "tau", low, high, 1e-4, 1)


def choose_span(trial: Trial) -> Choice:
    """The share of rows in each neighbourhood."""
    n, d = trial.points.x.shape
    least = min((trial.settings.least_neighbours(d) + 1) / n, 1)
    choice = _choose_one(trial, "span", math.log(least), 0, 0.01, trial.owners.max() + 1)
    # A band's polynomial has more terms, and needs rows to spare.
    needed = min(2 * count_terms(d, max(trial.settings.degree + 1, 2)) / n, 1)
    return choice._replace(for_band=max(choice.for_band, needed / float(choice.value)))


def _choose_one(trial: Trial, name: str, low: float, high: float, tolerance: float, power: int) -> Choice:
    """The best τ or span with a logarithm in this range. It grows as this `power` of the bandwidth."""
    dfs = {}

    def score(log: float) -> Score:
        found = trial.score(**{name: math.exp(log)})
        dfs[log] = found.leverage * len(trial.y)
        return found

    logs, best, end = _search(score, tolerance, low, high)
    shrink = trial.shrink**power
    curve = trial.curve(name, logs, best, 1.0 if end == "largest" else shrink)
    tried = sorted(dfs, reverse=True)
    widest = np.interp(trial.least_df, np.maximum.accumulate([dfs[log] for log in tried]), tried)
    for_band = min(math.exp(widest) * shrink / curve.best, trial.undersmooth**power)
    return Choice(curve.best, curve, end, for_band)


def choose_each_tau(trial: Trial) -> Choice:
    """One τ for each column, by L-BFGS on log τ from the best common multiple of their SDs."""
    bulk, owners = trial.bulk(), trial.owners
    spread = np.sqrt(np.bincount(owners, column_scales(bulk, trial.weights, "std") ** 2))
    extents = np.ptp(bulk, axis=0)[np.unique(owners, return_index=True)[1]]
    flat = _FLAT * np.where(extents > 0, extents, 1)

    def score(tau: np.ndarray, trial: Trial = trial) -> Score:
        return trial.score(tau[owners])

    def tune(tau: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Tune the free entries of τ, and smooth the other predictors away."""
        fixed = np.where(free, 0, np.log(flat))
        moves = np.eye(len(tau))[:, free]
        best = np.log(tau[free])
        if free.any():
            bounds = list(zip(best - 8, np.log(flat[free]), strict=True))
            best = _descend(trial, fixed[owners], moves[owners], best, bounds)
        return np.exp(fixed + moves @ best)

    logs = _scan(lambda log: score(spread * math.exp(log)), *_tau_range(extents / spread))
    found = [tune(spread * math.exp(start), extents > 0) for start, _ in _valleys(logs)]
    tau = min(found, key=lambda tau: score(tau).log)

    # A huge τ alone proves nothing: a linear effect has one too. So each column is also left out in turn.
    irrelevant = np.zeros(len(tau), bool)
    kept = score(tau)
    for j in np.argsort(-tau / flat):
        without = score(tau, _without(trial, (irrelevant | (np.arange(len(tau)) == j))[owners]))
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
    curve = trial.curve("multiple of tau", logs, 0, 1.0)
    return Choice(tau[owners] * trial.shrink, curve, end, trial.undersmooth, irrelevant[owners])


def _tau_range(extents: np.ndarray) -> tuple[float, float]:
    """From far below any spacing of the rows, to where the fit is nearly the global one."""
    high = math.log(4 * np.linalg.norm(extents) or 1)
    return high - 30, high


def _scan(score: Callable[[float], Score], low: float, high: float) -> dict[float, float]:
    """Step down from the widest candidate. A rise does not end the scan, since finer structure may follow."""
    logs: dict[float, float] = {}
    leverage = 0.0
    for log in np.append(np.arange(high, low, -_STEP), low).tolist():
        previous, (logs[log], leverage) = leverage, map(float, score(log)[:2])
        worse = logs[log] > min(logs.values())
        # Tied rows are never fitted one by one, so there the leverage stops growing instead.
        stalled = len(logs) > 8 and 0 <= leverage - previous < 1e-9 * leverage and log < high - 20
        if logs[log] == np.inf or (worse and leverage > 0.4) or stalled:
            break
    return logs


def _valleys(logs: dict[float, float]) -> list[tuple[float, tuple[float, float]]]:
    """Each local minimum of a scan that could win, with the candidates on either side of it."""
    at = [log for log, value in logs.items() if value < np.inf] or [max(logs)]
    at, best, found = [at[0], *at, at[-1]], min(logs.values()), []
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
    for start, bounds in _valleys(logs) if last < high else []:
        found = minimize_scalar(
            lambda log: min(float(score(log).log), 1e3), bounds=bounds, options={"xatol": tolerance}
        )
        if found.fun < logs[start] - 1e-12:
            logs[found.x] = found.fun
    best = min(logs, key=logs.__getitem__)
    return logs, best, "largest" if best == high else "smallest" if best == last else None


def _descend(
    trial: Trial, fixed: np.ndarray, moves: np.ndarray, start: np.ndarray, bounds: list
) -> np.ndarray:
    """The best t by L-BFGS, where log τ = fixed + moves @ t."""

    def score(t: np.ndarray) -> float:
        return float(trial.score(np.exp(fixed + moves @ t)).log)

    first = score(start)

    def objective(t: np.ndarray) -> tuple[float, np.ndarray]:
        here = first if np.array_equal(t, start) else score(t)
        if here == np.inf:
            return min(first + 1, 1e3), 0 * t
        # A wider fit is usable if this one is. Differences reuse the compiled fit, where autodiff would not.
        wider = [score(t + _DIFFERENCE * step) for step in np.eye(len(t))]
        return here, (np.array(wider) - here) / _DIFFERENCE

    options = {"ftol": 1e-10, "gtol": 1e-6, "maxiter": 50}
    return minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x


def _without(trial: Trial, columns: np.ndarray) -> Trial:
    """The trial with these coordinates made constant, and the predictors that they measure."""
    x, coordinates = trial.points
    if trial.in_predictors:
        x = np.where(columns[: x.shape[1]], 0, x)
    if coordinates is not None:
        coordinates = np.where(columns, 0, coordinates)
    return trial._replace(points=Points(x, coordinates))
