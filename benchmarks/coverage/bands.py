"""How often 95% bands cover, with the automatic τ."""

import itertools
import multiprocessing
import os
import warnings

import joblib
import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import jlinear as jl

AT = np.linspace(0, 1, 101)[:, None]
CURVES = {"sin 8x": lambda x: np.sin(8 * x), "bump": lambda x: x + np.exp(-(((x - 0.5) / 0.06) ** 2) / 2)}
NOISES = {"even": lambda x: 0.3, "uneven": lambda x: 0.1 + 0.4 * x, "labels": None}
CORRECTED = {"correct_bias": True}
BANDS = {}, CORRECTED, CORRECTED | {"simultaneous": True}, CORRECTED | {"derivative": True}


def independent(name: str, noise: str, rows: int, draws: int) -> str:
    curve, found = CURVES[name], []
    values, slopes = curve(AT[:, 0]), (curve(AT[:, 0] + 1e-6) - curve(AT[:, 0] - 1e-6)) / 2e-6
    truth = np.array([expit(values) if noise == "labels" else values] * 3 + [slopes])
    for rng in map(np.random.default_rng, range(draws)):
        x = rng.uniform(0, 1, rows * (4 if noise == "labels" else 1))
        if noise == "labels":
            model = jl.LocalLogisticRegression().fit(x[:, None], curve(x) + rng.logistic(size=len(x)) > 0)
        else:
            model = jl.LocalRegression().fit(x[:, None], curve(x) + NOISES[noise](x) * rng.normal(size=rows))
        lower, upper = np.swapaxes([model.predict_interval(AT, **band) for band in BANDS], 0, 1)
        found.append([(lower <= truth) & (truth <= upper), upper - lower])
    cells = []
    for band, (covered, widths) in zip(BANDS, np.transpose(found, (2, 1, 0, 3)), strict=True):
        shares = (
            [covered.all(axis=1).mean()]
            if "simultaneous" in band
            else [covered.mean(), covered.mean(0).min()]
        )
        cells.append(", ".join(f"{share:.1%}" for share in shares) + f"; {np.median(widths):.2f}")
    return " | ".join([f"{name}, {noise}", *cells])


def correlated(name: str, rho: float, rows: int, draws: int) -> str:
    X = np.linspace(0, 1, 2 * rows)[:, None]
    truth, found = CURVES[name](X), []
    shocks = np.random.default_rng(0).normal(size=(len(X) + 100, draws))
    ys = truth + 0.3 * lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks, axis=0)[100:]
    fits = (jl.LocalRegression(tau).fit(X, ys).predict(X) for tau in np.geomspace(0.005, 0.15, 50))
    best = np.min([np.mean((fit - truth) ** 2, axis=0) for fit in fits], axis=0).mean()
    for y, criterion in itertools.product(ys.T, ("loo", "correlated")):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = jl.LocalRegression(criterion=criterion).fit(X, y)
        lower, upper = np.array(model.predict_interval(X)) - truth.T
        warned = any("serially" in str(warning.message) for warning in caught)
        found.append(
            [
                np.mean((model.predict(X) - truth.T) ** 2) / best,
                np.mean(lower * upper <= 0),
                np.mean(upper - lower),
                warned,
            ]
        )
    loo, ours = np.nanmean(np.reshape(found, (draws, 2, 4)), axis=0)  # A fit through every row has no width.
    cells = (f"{error:.2f}×; {cover:.0%}; {width:.2f}" for error, cover, width, _ in (loo, ours))
    return " | ".join([f"{name}, ρ = {rho}", *cells, f"{loo[3]:.0%}"])


def quietly(simulate, *args) -> str:
    with warnings.catch_warnings(action="ignore", category=jl.FitWarning):
        return f"| {simulate(*args)} |"


def main(draws: int = 1000, rows: int = 250) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # Each core has a process of its own.
    for header, simulate, settings, count in [
        ("case | plain | corrected | simultaneous | slope", independent, NOISES, draws),
        ("case | loo | correlated | loo warns", correlated, (0, 0.5, 0.8), draws // 5),
    ]:
        print(f"\n| {header} |", "|---" * (header.count("|") + 1) + "|", sep="\n")
        with multiprocessing.get_context("spawn").Pool(joblib.cpu_count()) as pool:
            jobs = [
                (simulate, name, setting, rows, count // (5 if setting == "labels" else 1))
                for setting, name in itertools.product(settings, CURVES)
            ]
            print(*pool.starmap(quietly, jobs, 1), sep="\n", flush=True)
