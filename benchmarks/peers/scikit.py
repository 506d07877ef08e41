"""scikit-learn and glum, each with the solver that is fastest here and reaches the same optimum."""

import numpy as np

from ..definitions import Contender, Trial
from ..global_problem import GlobalProblem, coefficients


def _logistic():
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)


def least_squares(problem: GlobalProblem) -> Trial:
    from sklearn.linear_model import LinearRegression

    return Trial(lambda: LinearRegression().fit(*problem), coefficients)


def logistic(problem: GlobalProblem) -> Trial:
    model = _logistic()
    return Trial(lambda: model.fit(*problem), coefficients)


def glum(problem: GlobalProblem) -> Trial:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, solver="irls-ls", gradient_tol=1e-8)
    return Trial(lambda: model.fit(*problem), coefficients)


def perceptron(problem: GlobalProblem) -> Trial:
    from sklearn.linear_model import Perceptron

    model = Perceptron(fit_intercept=False, max_iter=1, tol=None, shuffle=False)
    return Trial(lambda: model.fit(*problem), lambda fitted: fitted.coef_[0])


def resampling(replicates: int) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        (X, y), model, timed = problem, _logistic(), max(4, min(replicates, 2**18 // len(problem.y)))

        def call() -> list[np.ndarray]:
            draws = np.random.default_rng(0).integers(len(y), size=(timed, len(y)))
            return [coefficients(model.fit(X[rows], y[rows])) for rows in draws]

        return Trial(call, lambda _: None, replicates / timed)

    return Contender("scikit-learn loop", prepare, compiles=False)


LEAST_SQUARES = Contender("scikit-learn", least_squares, compiles=False)
LOGISTIC = Contender("scikit-learn", logistic, note="newton-cholesky")
GLUM = Contender("glum", glum, needs=["glum"])
PERCEPTRON = Contender("scikit-learn", perceptron, note="another rule at z = 0, so another θ")
