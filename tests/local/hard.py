"""Data that are hard on a fast method. All kinds have the same shapes, so one compiled fit serves them."""

from typing import NamedTuple

import numpy as np

KINDS = ["uniform", "unix", "skewed", "clusters", "sparse", "tied", "gapped"]
EXTREMES = ["outlier", "at 1e20", "weight 1e12", "narrow", "tiny tau", "huge tau"]


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    queries: np.ndarray
    tau: float
    weights: np.ndarray


def hard(kind, rows=2000, d=1, count=1000):
    """Query i lies near row i, except that the first 20 of the gapped data walk out into the gap."""
    rng = np.random.default_rng(0)
    uniform, side = rng.uniform(0, 1, (rows, d)), rng.integers(0, 2, (rows, 1))
    X, tau = {
        "unix": (1.7e9 + np.round(1e5 * uniform), 5e3),
        "skewed": (rng.lognormal(0, 1, (rows, d)), 1.0),
        "clusters": (uniform + 1e6 * side, 0.1),
        "sparse": (uniform * np.where(np.arange(rows)[:, None] < 100, 1, 0.01), 0.15),
        "tied": (np.round(10 * uniform), 1.5),
        "gapped": (uniform + 1.8 * side, 0.1),
        "narrow": (uniform, 2 * rows ** (-1 / d)),
        "tiny tau": (uniform[np.arange(rows) % (rows // 32)] + 1e-9 * uniform[::-1], 1e-9),
    }.get(kind, (uniform, 0.1))
    y = np.sin((X - X.min()) / (3 * tau)).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    queries, weights = X[:count] + 0.2 * tau * rng.standard_normal((count, d)), np.ones(rows)
    match kind:
        case "skewed":
            queries = np.minimum(queries, 6)
        case "gapped":
            queries[:20] = np.linspace(1, 1.4, 20)[:, None]
        case "outlier":
            X[-1], y[-1] = -1e4, 1e3
        case "at 1e20":
            X[-1] = 1e20
        case "weight 1e12":
            weights[-1] = 1e12
        case "huge tau":
            tau = 1e12
        case _:
            assert kind in KINDS + EXTREMES
    return Case(X, y, queries, tau, weights)
