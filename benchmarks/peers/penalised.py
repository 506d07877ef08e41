"""Peers for ridge and the lasso."""

import numpy as np

from jlinear.bench.definitions import Contender, Trial

from ..wide_problem import LassoPath, Penalised


def scikit(name: str, tol: float, **options) -> Contender:
    def prepare(problem: Penalised) -> Trial:
        from sklearn.linear_model import LogisticRegression

        penalty = {"C": 1 / (problem.ridge + problem.l1), "l1_ratio": float(problem.l1 > 0)}
        model = LogisticRegression(fit_intercept=False, tol=tol, max_iter=10_000, random_state=0)
        model.set_params(**penalty, **options)
        return Trial(lambda: model.fit(problem.X, problem.y).coef_, problem.objective)

    return Contender(name, prepare, compiles=False, note=f"tol={tol:g}")


def skglm(tol: float) -> Contender:
    def prepare(problem: Penalised) -> Trial:
        from skglm import SparseLogisticRegression

        model = SparseLogisticRegression(alpha=problem.l1 / len(problem.y), fit_intercept=False, tol=tol)
        return Trial(lambda: model.fit(problem.X, problem.y).coef_, problem.objective)

    return Contender("skglm", prepare, needs=["skglm"], note=f"tol={tol:g}")


def celer(tol: float) -> Contender:
    def prepare(problem: Penalised) -> Trial:
        from celer import celer_path

        signs = 2 * problem.y - 1
        options = {"alphas": [problem.l1], "tol": tol, "use_PN": True}
        return Trial(lambda: celer_path(problem.X.tocsc(), signs, "logreg", **options)[1], problem.objective)

    return Contender("celer", prepare, needs=["celer"], compiles=False, note=f"tol={tol:g}")


def scikit_path(tol: float) -> Contender:
    def prepare(problem: LassoPath) -> Trial:
        from sklearn.linear_model import lasso_path

        options = {"alphas": _per_row(problem), "tol": tol, "max_iter": 100_000}
        return Trial(lambda: lasso_path(problem.X, problem.y, **options)[1].T, problem.objectives)

    return Contender("scikit-learn", prepare, compiles=False, note=f"tol={tol:g}")


def celer_path(tol: float) -> Contender:
    def prepare(problem: LassoPath) -> Trial:
        from celer import celer_path

        options = {"alphas": _per_row(problem), "tol": tol, "prune": True}
        return Trial(lambda: celer_path(problem.X, problem.y, "lasso", **options)[1].T, problem.objectives)

    return Contender("celer", prepare, needs=["celer"], compiles=False, note=f"tol={tol:g}")


def skglm_path(tol: float) -> Contender:
    def prepare(problem: LassoPath) -> Trial:
        from skglm import Lasso

        model = Lasso(fit_intercept=False, tol=tol)
        return Trial(lambda: model.path(problem.X, problem.y, _per_row(problem))[1].T, problem.objectives)

    return Contender("skglm", prepare, needs=["skglm"], note=f"tol={tol:g}")


def _per_row(problem: LassoPath) -> np.ndarray:
    return problem.strengths / len(problem.y)
