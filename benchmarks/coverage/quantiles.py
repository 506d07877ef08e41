"""How often the default 95% intervals and bands of quantiles cover, and how good the bandwidth is."""

import warnings
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

import jlinear as jl

from .bands import CURVES, SD, Bands

NOISES = {"normal": stats.norm(), "t₃": stats.t(3), "exponential": stats.expon()}


class Case(NamedTuple):
    level: float
    noise: str
    uneven: bool
    rows: int
    curve: str = ""


GLOBAL = [
    Case(0.5, "normal", False, 50),
    Case(0.5, "t₃", True, 200),
    Case(0.9, "normal", False, 200),
    Case(0.9, "exponential", True, 200),
    Case(0.1, "exponential", True, 200),
    Case(0.99, "normal", True, 1000),
]
LOCAL = [
    Case(0.5, "t₃", False, 500, "sine"),
    Case(0.9, "normal", True, 500, "bump"),
    Case(0.1, "exponential", True, 500, "sine"),
    Case(0.97, "normal", False, 500, "sine"),
]


def named(case: Case) -> list[str]:
    return [f"{case.level}", "uneven " * case.uneven + case.noise, f"{case.rows:,}"]


def simulate_global(case: Case, draws: int) -> list[str]:
    """The worst coefficient's coverage, and the median width over the least that would cover."""
    rng = np.random.default_rng(0)
    noise = NOISES[case.noise]
    X = rng.random((draws, case.rows, 2))
    growth = 3.0 * case.uneven
    y = X.sum(axis=2) + (1 + growth * X[..., 0]) * noise.rvs(X.shape[:2], rng)
    truth = np.array([0, 1, 1]) + noise.ppf(case.level) * np.array([1, growth, 0])

    def interval(rows: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return jl.infer(jl.quantile(case.level), *rows, intercept=True).interval()

    with jax.enable_x64(True):
        lower, upper = map(np.asarray, jax.lax.map(interval, (X, y)))
    covered = np.mean((lower <= truth) & (truth <= upper), axis=0)
    width = np.median(upper - lower, axis=0) / (
        2 * np.quantile(abs((lower + upper) / 2 - truth), 0.95, axis=0)
    )
    return [*named(case), f"{covered.min():.1%}", f"{width.mean():.2f}"]


def simulate_local(case: Case, draws: int) -> list[str]:
    """The error is the fit's mean squared error, over that of the best fixed τ."""
    rng = np.random.default_rng(0)
    noise = NOISES[case.noise]
    model = jl.quantile(case.level)
    x = np.sort(rng.random(case.rows))
    at = np.linspace(x.min(), x.max(), 51)

    def response(x: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        spread = (1 + 4 * x) / 3 if case.uneven else 1
        return CURVES[case.curve](x) + SD * spread * shocks

    truth = response(at, noise.ppf(case.level))
    band = Bands(truth)
    errors = []
    for _ in range(draws):
        y = response(x, noise.rvs(len(x), rng))
        fitted = jl.LocalRegression(model=model).fit(x[:, None], y)
        band.add(fitted, at[:, None])
        others = [
            jl.LocalRegression(tau, model=model).fit(x[:, None], y) for tau in (0.015, 0.025, 0.04, 0.06)
        ]
        errors.append([np.mean((fit.predict(at[:, None]) - truth) ** 2) for fit in (fitted, *others)])
    chosen, *fixed = np.mean(errors, axis=0)
    return [*named(case), case.curve, band.cell(), f"{chosen / min(fixed):.2f}"]


def main(draws: int = 40) -> None:
    print("| level | noise | rows | covers | width |\n|---|---|---|---|---|")
    for case in GLOBAL:
        print("| " + " | ".join(simulate_global(case, 25 * draws)) + " |", flush=True)
    print("\n| level | noise | rows | curve | default | error |\n|---|---|---|---|---|---|")
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        for case in LOCAL:
            print("| " + " | ".join(simulate_local(case, draws)) + " |", flush=True)
