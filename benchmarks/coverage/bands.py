"""How often the 95% bands of a default local fit cover, and how good its bandwidth is."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import jlinear as jl

SD = 0.3
CURVES = {
    "sine": lambda x: np.sin(8 * x),
    "bump": lambda x: x + np.exp(-(((x - 0.5) / 0.06) ** 2) / 2),
    "low bump": lambda x: x + 0.3 * np.exp(-(((x - 0.5) / 0.06) ** 2) / 2),
    "line": lambda x: x,
    "kink": lambda x: 3 * np.abs(x - 0.4),
    "chirp": lambda x: np.sin(25 * x**2),
    "step": lambda x: 1.0 * (x > 0.41),
}
DESIGNS = {
    "random": lambda rng, n: np.sort(rng.random(n)),
    "regular": lambda rng, n: np.linspace(0, 1, n),
    "skewed": lambda rng, n: np.sort(rng.random(n) ** 2),
    "tied": lambda rng, n: np.repeat(np.linspace(0, 1, n // 10), 10),
    "thinning": lambda rng, n: np.interp(np.linspace(0, 1, n), [0, 0.8, 1], [0, 0.4, 1]),
}


def autoregressive(rng, n: int, *coefficients: float) -> np.ndarray:
    """A stationary series of SD 1."""
    denominator = [1, *(-c for c in coefficients)]
    response = lfilter([1], denominator, np.eye(1, 500)[0])
    return lfilter([1], denominator, rng.normal(size=n + 200))[200:] / np.linalg.norm(response)


def in_time(rng, x: np.ndarray) -> np.ndarray:
    """Noise whose correlation fades with distance, and is 0.8 at the least step."""
    steps = np.round((x - x[0]) / np.diff(x).min()).astype(int)
    return autoregressive(rng, steps[-1] + 1, 0.8)[steps]


NOISES = {
    "even": lambda rng, x: rng.normal(size=len(x)),
    "uneven": lambda rng, x: (1 + 4 * x) / 3 * rng.normal(size=len(x)),
    "t₃": lambda rng, x: rng.standard_t(3, len(x)) / np.sqrt(3),
    "exponential": lambda rng, x: rng.exponential(size=len(x)) - 1,
    "AR 0.4": lambda rng, x: autoregressive(rng, len(x), 0.4),
    "AR 0.8": lambda rng, x: autoregressive(rng, len(x), 0.8),
    "uneven AR 0.6": lambda rng, x: (1 + 4 * x) / 3 * autoregressive(rng, len(x), 0.6),
    "AR 0.4, 0.3": lambda rng, x: autoregressive(rng, len(x), 0.4, 0.3),
    "AR in time": in_time,
}


class Case(NamedTuple):
    curve: str
    noise: str  # or "labels", whose log-odds are the curve
    design: str
    rows: int
    resampled: bool = False


CASES = [
    Case("sine", "even", "random", 250),
    Case("bump", "even", "random", 250),
    Case("bump", "uneven", "random", 250),
    Case("low bump", "even", "regular", 250),
    Case("line", "t₃", "random", 250),
    Case("kink", "exponential", "skewed", 250),
    Case("chirp", "even", "regular", 250),
    Case("sine", "uneven", "tied", 250),
    Case("sine", "even", "random", 250, resampled=True),
    Case("step", "even", "regular", 250),
    Case("sine", "labels", "random", 1000),
    Case("bump", "labels", "random", 1000),
    Case("sine", "AR 0.4", "regular", 250),
    Case("bump", "AR 0.4", "regular", 100),
    Case("sine", "AR 0.8", "regular", 500),
    Case("bump", "AR 0.8", "regular", 250),
    Case("sine", "uneven AR 0.6", "random", 250),
    Case("sine", "AR 0.4, 0.3", "regular", 250),
    Case("sine", "AR in time", "thinning", 500),
]


class Bands:
    """The draws of one kind of band."""

    def __init__(self, truth: np.ndarray, **options) -> None:
        self.truth = truth
        self.options = options
        self.covered = []
        self.widths = []

    def add(self, model, at: np.ndarray) -> None:
        lower, upper = model.predict_interval(at, **self.options)
        self.covered.append((lower <= self.truth) & (self.truth <= upper))
        self.widths.append(upper - lower)

    def cell(self) -> str:
        covered = np.array(self.covered)
        width = f"{np.nanmedian(self.widths):.2f}"
        if self.options.get("simultaneous"):
            return f"{covered.all(axis=1).mean():.0%}; {width}"
        return f"{covered.mean():.0%}, {covered.mean(axis=0).min():.0%}; {width}"


def errors_of(model, X: np.ndarray, y: np.ndarray, at: np.ndarray, curve: Callable) -> np.ndarray:
    """The mean squared error of the fit to each column of y."""
    return np.mean((model.fit(X, y).predict(at) - curve(at)) ** 2, axis=0)


def simulate(case: Case, draws: int) -> list[str]:
    """One row of the table. The design is drawn once, and the noise each time."""
    rng = np.random.default_rng(0)
    curve = CURVES[case.curve]
    x = DESIGNS[case.design](rng, case.rows)
    rows = np.sort(rng.choice(len(x), len(x))) if case.resampled else np.arange(len(x))
    X = x[rows, None]
    at = np.linspace(X.min(), X.max(), 51)[:, None]
    truth = curve(at[:, 0])
    slopes = (curve(at[:, 0] + 1e-6) - curve(at[:, 0] - 1e-6)) / 2e-6
    textbook = {"correct_bias": False}
    if case.noise == "labels":
        estimator = jl.LocalLogisticRegression
        truth = expit(truth)
        ys = [curve(x) + rng.logistic(size=len(x)) > 0 for _ in range(draws)]
    else:
        estimator = jl.LocalRegression
        textbook["variance"] = "constant"
        ys = [(curve(x) + SD * NOISES[case.noise](rng, x))[rows] for _ in range(draws)]

    bands = [
        Bands(truth),
        Bands(truth, **textbook),
        Bands(truth, simultaneous=True),
        Bands(slopes, derivative=True),
    ]
    errors = []
    for y in ys:
        model = estimator().fit(X, y)
        for band in bands:
            band.add(model, at)
        if estimator is jl.LocalRegression:
            plain = model
            if model.curve_.criterion != "loo":
                plain = estimator(criterion="loo").fit(X, y)
            errors.append([np.mean((fit.predict(at) - truth) ** 2) for fit in (model, plain)])

    error = ""
    if errors:
        fixed = [
            errors_of(estimator(tau), X, np.transpose(ys), at, curve) for tau in np.geomspace(0.004, 2, 50)
        ]
        ours, plain = np.mean(errors, axis=0) / np.min(fixed, axis=0).mean()
        error = f"{ours:.2f}, {plain:.2f}"
    design = "resampled" if case.resampled else case.design
    return [case.curve, case.noise, f"{case.rows:,} {design}", *(band.cell() for band in bands), error]


def main(draws: int = 150) -> None:
    header = ["curve", "noise", "rows", "default", "textbook", "simultaneous", "slope", "error"]
    print("| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|")
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        for case in CASES:
            print("| " + " | ".join(simulate(case, draws)) + " |", flush=True)
