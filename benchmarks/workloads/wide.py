"""Sparse columns, the lasso, absorbed categories and many classes.

A penalised fit is judged by how far its objective is above the least. Each peer has the loosest power of ten
for its tolerance that keeps that within 1e-6.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload

from .. import panel_problem, wide_problem
from ..global_problem import GlobalProblem
from ..panel_problem import FORMULA, SLOPES
from ..peers import penalised
from ..wide_problem import LassoPath, Penalised

EXCESS = 1e-6
CLASSES = 100


def sparse_fit(problem: Penalised) -> Trial:
    prior = jl.Prior(problem.ridge, l1=problem.l1)

    def call() -> np.ndarray:
        return jl.fit(jl.logistic, problem.X, problem.y, prior=prior, tolerance=EXCESS).theta

    return Trial(call, problem.objective)


def lasso_path(problem: LassoPath) -> Trial:
    def call() -> np.ndarray:
        return jl.path(jl.linear, *problem, prior=jl.Prior(l1=1.0), tolerance=EXCESS).theta

    return Trial(call, problem.objectives)


def answer_of(peer: Contender):
    """A peer's answer serves as the reference, at a tolerance far below those that are timed."""

    def reference(problem: Penalised | LassoPath) -> np.ndarray:
        trial = peer.prepare(problem)
        return trial.answer(trial.call())

    return reference


def excess(objectives: np.ndarray, least: np.ndarray) -> float:
    return float(np.max(np.abs(objectives / least - 1)))


def absorbed(frame: pd.DataFrame) -> Trial:
    model = jl.LinearRegression(formula=FORMULA, errors="CR1")

    def call() -> np.ndarray:
        model.fit(frame, groups=frame["unit"])
        return np.array([model.coef_, model.stderr_])

    return Trial(call)


def pyfixest(frame: pd.DataFrame) -> Trial:
    from pyfixest import feols

    def call() -> np.ndarray:
        fit = feols(FORMULA, frame, vcov={"CRV1": "unit"}, copy_data=False, store_data=False, lean=True)
        return np.array([fit.coef()[SLOPES], fit.se()[SLOPES]])

    return Trial(call)


def each_row_apart(answer: np.ndarray, reference: np.ndarray) -> float:
    """The slopes and their errors differ in size, so each is held to its own largest."""
    return float(np.max(np.abs(answer - reference).max(axis=1) / np.abs(reference).max(axis=1)))


def many_classes(rows: int, dtype: np.dtype) -> GlobalProblem:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 5))
    z = X @ rng.standard_normal((5, CLASSES)) / 2
    return GlobalProblem(X.astype(dtype), np.argmax(z + rng.gumbel(size=z.shape), axis=1))


def class_probabilities(problem: GlobalProblem) -> Trial:
    model = jl.LogisticRegression()
    return Trial(lambda: model.fit(*problem), lambda fitted: fitted.predict_proba(problem.X))


def class_intervals(problem: GlobalProblem) -> Trial:
    model = jl.LogisticRegression()
    return Trial(lambda: model.fit(*problem).predict_interval(problem.X), lambda _: None)


def scikit_probabilities(problem: GlobalProblem) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12, max_iter=1000).fit(*problem)
    return softmax(model.decision_function(problem.X), axis=1)


RIDGE_PEERS = [
    penalised.scikit("liblinear", 1, solver="liblinear", dual=True),
    penalised.scikit("newton-cg", 1e-5, solver="newton-cg"),
    penalised.scikit("lbfgs", 1e-6, solver="lbfgs"),
]
LASSO_PEERS = [
    penalised.scikit("liblinear", 1e-2, solver="liblinear"),
    penalised.celer(1e-2),
    penalised.skglm(1e-5),
]
PATH_PEERS = [penalised.skglm_path(1e-4), penalised.scikit_path(1e-5), penalised.celer_path(1e-5)]

WORKLOADS = [
    Workload(
        "sparse-ridge",
        "logistic with a ridge, as many columns as rows, 50 entries a row",
        2**17,
        wide_problem.ridge,
        [Contender("jlinear", sparse_fit), *RIDGE_PEERS],
        answer_of(penalised.scikit("newton-cg", 1e-9, solver="newton-cg")),
        excess,
        Target([peer.name for peer in RIDGE_PEERS], 1, EXCESS),
        devices=["cpu"],
    ),
    Workload(
        "sparse-lasso",
        "the same with a lasso",
        2**17,
        wide_problem.lasso,
        [Contender("jlinear", sparse_fit), *LASSO_PEERS],
        answer_of(penalised.scikit("liblinear", 1e-6, solver="liblinear")),
        excess,
        Target([peer.name for peer in LASSO_PEERS], 1 / 2, EXCESS),
        devices=["cpu"],
    ),
    Workload(
        "lasso-path",
        "least squares at 50 strengths, with 5 correlated columns for every 2 rows",
        2000,
        wide_problem.lasso_path,
        [Contender("jlinear", lasso_path), *PATH_PEERS],
        answer_of(penalised.scikit_path(1e-7)),
        excess,
        Target([peer.name for peer in PATH_PEERS], 1 / 2, EXCESS),
        devices=["cpu"],
    ),
    Workload(
        "absorbed",
        "5 slopes, a category with a level for every 20 rows and one of 100, and clustered errors",
        10**6,
        panel_problem.panel,
        [Contender("jlinear", absorbed), Contender("pyfixest", pyfixest, needs=["pyfixest"])],
        panel_problem.slopes_and_errors,
        each_row_apart,
        Target(["pyfixest"], 1, 1e-8),
        devices=["cpu"],
    ),
    Workload(
        "many-classes",
        f"LogisticRegression of {CLASSES} classes and 5 columns; the error is in the probabilities",
        10_000,
        many_classes,
        [Contender("jlinear", class_probabilities)],
        scikit_probabilities,
        target=Target(error=1e-7, megabytes=800),
    ),
    Workload(
        "many-classes-intervals",
        "the same, and an interval for each class in each row",
        10_000,
        many_classes,
        [Contender("jlinear", class_intervals)],
        target=Target(megabytes=800),
    ),
]
