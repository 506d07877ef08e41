"""Coefficients that vary over a square, and local Poisson regression with a fixed number of neighbours."""

from typing import NamedTuple

import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.local_problem import CHECKED, LocalProblem, uniform

from ..global_problem import GlobalProblem, newton

REGRESSORS = 5
TAU = 0.1
NEIGHBOURS = 60


class Survey(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    places: np.ndarray  # (rows, 2)


def survey(rows: int, dtype: np.dtype) -> Survey:
    rng = np.random.default_rng(0)
    places = rng.uniform(-1, 1, (rows, 2))
    X = rng.standard_normal((rows, REGRESSORS))
    slopes = np.sin(3 * places @ rng.uniform(-1, 1, (2, REGRESSORS)))
    y = np.sum(slopes * X, axis=1) + 0.1 * rng.standard_normal(rows)
    return Survey(X.astype(dtype), y.astype(dtype), places.astype(dtype))


def coefficients(problem: Survey) -> np.ndarray:
    design = np.column_stack([np.ones(len(problem.y)), problem.X])
    found = []
    for place in problem.places[:CHECKED]:
        weights = np.exp(-np.sum((problem.places - place) ** 2, axis=1) / (2 * TAU**2))
        found.append(np.linalg.solve(design.T * weights @ design, design.T * weights @ problem.y))
    return np.array(found)


def estimator(tau: float | None) -> jl.LocalRegression:
    return jl.LocalRegression(tau, coordinates=[REGRESSORS, REGRESSORS + 1])


def fit_everywhere(problem: Survey) -> Trial:
    table = np.hstack([problem.X, problem.places])
    return Trial(lambda: estimator(TAU).fit(table, problem.y).local_fit(table).theta)


def choose_tau(problem: Survey) -> Trial:
    table = np.hstack([problem.X, problem.places])
    return Trial(lambda: estimator(None).fit(table, problem.y).tau_, lambda _: None)


def mgwr(problem: Survey) -> Trial:
    from mgwr.gwr import GWR

    X, y, places = problem
    model = GWR(places, y[:, None], X, TAU, kernel="gaussian", fixed=True, n_jobs=1)

    def at_a_few() -> np.ndarray:
        return model.predict(places[:CHECKED], X[:CHECKED], 1.0, 0 * y).params

    # It shares points evenly among its jobs, so it is credited with both cores.
    return Trial(at_a_few, scale=len(y) / CHECKED / 2)


def counts(rows: int, dtype: np.dtype) -> LocalProblem:
    problem = uniform(rows, 1, 2, NEIGHBOURS / rows, dtype)
    y = np.random.default_rng(1).poisson(np.exp(1 + problem.y / 2))
    return problem._replace(y=y.astype(dtype), queries=problem.X)


def local_poisson(problem: LocalProblem) -> Trial:
    model = jl.LocalRegression(span=problem.tau, scale=None, model=jl.poisson)
    return Trial(lambda: model.fit(problem.X, problem.y).local_fit(problem.queries).value)


def log_rates(problem: LocalProblem) -> np.ndarray:
    found = []
    for query in problem.queries[:CHECKED]:
        distances = np.linalg.norm(problem.X - query, axis=1)
        near = np.argsort(distances)[:NEIGHBOURS]
        weights = (1 - (distances[near] / distances[near[-1]]) ** 3) ** 3
        found.append(newton(GlobalProblem(problem.X[near] - query, problem.y[near]), "poisson", weights)[0])
    return np.array(found)


WORKLOADS = [
    Workload(
        "varying",
        f"{REGRESSORS} coefficients and an intercept at every point of a square, Gaussian weights, tau {TAU}",
        2**20,
        survey,
        [
            Contender("jlinear", fit_everywhere),
            Contender("jlinear, choosing tau", choose_tau),
            Contender("mgwr", mgwr, ["mgwr"], compiles=False),
        ],
        coefficients,
        target=Target(error=1e-9, seconds=15),
    ),
    Workload(
        "local-poisson",
        f"local Poisson regression at every row, 2 predictors, {NEIGHBOURS} neighbours",
        4000,
        counts,
        [Contender("jlinear", local_poisson)],
        log_rates,
        target=Target(error=1e-7),
    ),
]
