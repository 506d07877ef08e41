"""Gaussian LWR where most pairs can be passed over: few predictors, or a narrow kernel."""

import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.keops import PYKEOPS
from jlinear.bench.local_problem import LocalProblem, clustered, reference, uniform
from jlinear.bench.textbook import PLAIN_VMAP

from ..global_problem import GlobalProblem, newton
from ..peers.binned import BINNED


def ours(problem: LocalProblem) -> Trial:
    X, y, queries, tau = problem
    estimator = jl.LocalRegression(tau)
    return Trial(lambda: estimator.fit(X, y).predict(queries))


def with_bands(problem: LocalProblem) -> Trial:
    X, y, queries, tau = problem
    estimator = jl.LocalRegression(tau)
    as_in_r = {"correct_bias": False, "variance": "constant"}
    return Trial(
        lambda: estimator.fit(X, y).predict_interval(queries, **as_in_r), lambda ends: np.mean(ends, axis=0)
    )


def band(name: str, **options) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        X, y, queries, tau = problem
        return Trial(
            lambda: jl.LocalRegression(tau).fit(X, y).predict_interval(queries, **options), lambda _: None
        )

    return Contender(name, prepare)


def labelled(size: int, dtype: np.dtype) -> LocalProblem:
    problem = uniform(size, size, 1, 0.05, dtype)
    odds = 2 * np.sin(3 * problem.X[:, 0]) + np.random.default_rng(1).logistic(size=size)
    return problem._replace(y=(odds > 0).astype(dtype))


def local_logistic(problem: LocalProblem) -> Trial:
    estimator = jl.LocalLogisticRegression(problem.tau, ridge=1e-12)
    return Trial(lambda: estimator.fit(*problem[:2]).decision_function(problem.queries))


def log_odds(problem: LocalProblem) -> np.ndarray:
    X, y, queries, tau = problem
    fits = ((GlobalProblem(X - q, y), np.exp(-(((X - q) / tau)[:, 0] ** 2) / 2)) for q in queries[:64])
    return np.array([newton(rows, "logistic", weights)[0] for rows, weights in fits])


def wider(factor: int) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        return Trial(ours(problem._replace(tau=factor * problem.tau)).call, lambda _: None)

    return Contender(f"jlinear, {factor} tau", prepare, note=f"{factor**3} times the neighbours")


def grid(
    name: str, data, predictors: int, tau: float, ratio: float | None, megabytes: float | None = None
) -> Workload:
    return Workload(
        name,
        f"LocalRegression fit and predict, {predictors} {data.__name__} predictors, tau {tau}, a query a row",
        2**20,
        lambda size, dtype: data(size, size, predictors, tau, dtype),
        [Contender("jlinear", ours), PYKEOPS, BINNED, PLAIN_VMAP],
        reference,
        target=Target(["PyKeOps"], ratio, 1e-9, megabytes),
        bytes_read=lambda problem: sum(array.nbytes for array in problem[:3]),
    )


WORKLOADS = [
    grid("grid-1", uniform, 1, 0.05, 15_000, 400),
    grid("grid-2", uniform, 2, 0.1, 8000),
    grid("grid-1-clustered", clustered, 1, 0.05, None),
    grid("grid-2-clustered", clustered, 2, 0.1, None),
    Workload(
        "bands",
        "confidence bands at a query a row, 2 predictors, tau 0.1",
        100_000,
        lambda size, dtype: uniform(size, size, 2, 0.1, dtype),
        [Contender("jlinear", with_bands)],
        reference,
        target=Target(error=1e-9, megabytes=1000),
    ),
    Workload(
        "honest-bands",
        "a corrected simultaneous band at a query a row, 1 predictor, tau 0.05, beside the other kinds",
        100_000,
        lambda size, dtype: uniform(size, size, 1, 0.05, dtype),
        [
            band("jlinear", correct_bias=True, simultaneous=True),
            band("jlinear, plain", correct_bias=False, variance="constant"),
            band("jlinear, corrected", correct_bias=True),
            band("jlinear, slope", correct_bias=True, simultaneous=True, derivative=True),
            band("jlinear, correlated", correct_bias=False, variance="correlated"),
        ],
        target=Target(["jlinear, plain"], 1 / 5),
    ),
    Workload(
        "local-logistic",
        "LocalLogisticRegression at a query a row, 1 predictor, tau 0.05",
        100_000,
        labelled,
        [Contender("jlinear", local_logistic)],
        log_odds,
        target=Target(error=1e-6, seconds=5),
    ),
    Workload(
        "narrow",
        "Gaussian LWR, 3 predictors, tau 0.025, a query for each 4 rows",
        2**18,
        lambda size, dtype: uniform(size, max(1, size // 4), 3, 0.025, dtype),
        [Contender("jlinear", ours), PYKEOPS, wider(2)],
        reference,
        target=Target(error=1e-9),
    ),
]
