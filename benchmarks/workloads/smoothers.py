"""R's lowess and loess, and the choice of bandwidths. In the first two, the problem's `tau` is the span."""

import math

import numpy as np
from scipy.optimize import minimize

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.local_problem import CHECKED, LocalProblem, uniform

from ..peers.smoothers import FASTLOESS, FASTLOESS_DEFAULT, FASTLOWESS, FASTLOWESS_DEFAULT, STATSMODELS


def lowess(problem: LocalProblem) -> Trial:
    smooth = jl.lowess
    return Trial(lambda: smooth(problem.X[:, 0], problem.y, frac=problem.tau, iterations=3))


def lowess_reference(problem: LocalProblem) -> np.ndarray:
    """R's lowess at every row. The tricube is expanded in powers of x, summed in long doubles."""
    order = np.argsort(problem.X[:, 0])
    x, y = problem.X[order, 0].astype(np.longdouble), problem.y[order].astype(np.longdouble)
    k = int(problem.tau * len(x) + 1e-7)
    first = np.searchsorted((x[: len(x) - k] + x[k:]) / 2, x)
    h = np.maximum(x - x[first], x[first + k - 1] - x)
    edges = [np.searchsorted(x, x + share * h) for share in (-0.999, -0.001, 0.001, 0.999)]

    def moments(values: np.ndarray) -> np.ndarray:
        """Σ kernel · value · (xᵢ − x)ʲ for j up to 2."""
        running = [np.append(0, np.cumsum(values * x**p)) for p in range(12)]
        total = np.zeros((3, len(x)), np.longdouble)
        for side, start, stop in zip((-1, 0, 1), edges, edges[1:], strict=False):
            sums = [r[stop] - r[start] for r in running]
            for p in range(11):  # Pascal's triangle moves the origin to each x.
                sums[p + 1 :] = [b - x * a for a, b in zip(sums[p:], sums[p + 1 :], strict=False)]
            for n in range(4):
                total += math.comb(3, n) * (-side / h**3) ** n * np.array(sums[3 * n : 3 * n + 3])
        return total

    robust = np.ones_like(x)
    for _ in range(4):
        (s0, s1, s2), (t0, t1, _) = moments(robust), moments(robust * y)
        fit = (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)
        u = np.abs(y - fit) / (6 * np.median(np.abs(y - fit)))
        robust = np.where(u <= 0.001, 1, np.where(u <= 0.999, (1 - u**2) ** 2, 0))
    return fit.astype(float)[np.argsort(order)]


def loess(problem: LocalProblem) -> Trial:
    estimator = jl.LocalRegression(span=problem.tau, degree=2, scale=None)
    return Trial(lambda: estimator.fit(*problem[:2]).predict(problem.X))


def loess_reference(problem: LocalProblem) -> np.ndarray:
    X, values = problem.X.astype(float), []
    for query in X[:CHECKED]:
        (a, b), distance = (X - query).T, np.linalg.norm(X - query, axis=1)
        root = np.maximum(1 - (distance / np.sort(distance)[int(problem.tau * len(X)) - 1]) ** 3, 0) ** 1.5
        design = np.column_stack([np.ones(len(X)), a, b, a * a, a * b, b * b])
        values.append(np.linalg.lstsq(root[:, None] * design, root * problem.y)[0][0])
    return np.array(values)


def bandwidths(problem: LocalProblem) -> Trial:
    estimator = jl.LocalRegression("each")
    return Trial(lambda: estimator.fit(*problem[:2]).tau_)


def leave_one_out(problem: LocalProblem, tau: np.ndarray) -> float:
    design = np.column_stack([np.ones(len(problem.y)), problem.X])
    weights = np.exp(-sum(np.subtract.outer(x, x) ** 2 for x in (problem.X / tau).T) / 2)
    np.fill_diagonal(weights, 0)
    gram = np.tensordot(weights, design[:, :, None] * design[:, None, :], 1)
    theta = np.linalg.solve(gram, (weights @ (design * problem.y[:, None]))[..., None])[..., 0]
    return float(np.mean((np.sum(theta * design, axis=1) - problem.y) ** 2))


def least_score(problem: LocalProblem) -> tuple[LocalProblem, float]:
    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-5, "fatol": 1e-14}}
    return problem, minimize(lambda log: leave_one_out(problem, np.exp(log)), [-2.0, -2.0], **options).fun


WORKLOADS = [
    Workload(
        "lowess",
        "exact lowess, frac 0.3, 3 robust passes",
        100_000,
        lambda size, dtype: uniform(size, 1, 1, 0.3, dtype),
        [Contender("jlinear", lowess), FASTLOWESS_DEFAULT, FASTLOWESS],
        lowess_reference,
        target=Target(["fastlowess"], 50, 1e-7),
    ),
    Workload(
        "loess-2",
        "exact loess, 2 predictors, degree 2, span 0.3",
        10_000,
        lambda size, dtype: uniform(size, 1, 2, 0.3, dtype),
        [Contender("jlinear", loess), FASTLOESS, FASTLOESS_DEFAULT],
        loess_reference,
        target=Target(["fastloess"], 2, 1e-7),
    ),
    Workload(
        "bandwidth",
        "a tau for each of 2 predictors by leave-one-out; the error is the score's excess over the least",
        1000,
        lambda size, dtype: uniform(size, 1, 2, 0.0, dtype),
        [Contender("jlinear", bandwidths), STATSMODELS],
        least_score,
        lambda tau, best: abs(leave_one_out(best[0], tau) / best[1] - 1),
        Target(["statsmodels"], 30, 1e-7),
    ),
]
