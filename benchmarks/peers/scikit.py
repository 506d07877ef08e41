"""scikit-learn and glum, with every solver that could be the fastest to reach the same optimum."""

import numpy as np

from jlinear.bench.definitions import Contender, Trial

from ..global_problem import GlobalProblem, coefficients

_NEWTON = {"solver": "newton-cholesky", "tol": 1e-8}


def _logistic():
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, **_NEWTON)


def scikit(name: str, estimator: str, note: str, **options) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        from sklearn import linear_model

        model = getattr(linear_model, estimator)(**options)
        return Trial(lambda: model.fit(*problem), coefficients)

    return Contender(name, prepare, note=note)


def glum(family: str) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family=family, alpha=0, solver="irls-ls", gradient_tol=1e-8)
        return Trial(lambda: model.fit(*problem), coefficients)

    return Contender("glum", prepare, needs=["glum"])


def lstsq(problem: GlobalProblem) -> Trial:
    X, y = problem
    return Trial(lambda: np.linalg.lstsq(X, y)[0], lambda theta: X @ theta)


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


RIDGE = scikit("scikit-learn", "Ridge", "Ridge(alpha=0), cholesky", alpha=0, solver="cholesky")
LOGISTIC = scikit("scikit-learn", "LogisticRegression", "newton-cholesky", C=np.inf, **_NEWTON)
NEWTON_CG = scikit(
    "scikit-learn, CG", "LogisticRegression", "newton-cg", C=np.inf, solver="newton-cg", tol=1e-10
)
POISSON = scikit("scikit-learn", "PoissonRegressor", "newton-cholesky", alpha=0, **_NEWTON)
LSTSQ = Contender("lstsq", lstsq, note="another θ with the same fitted values")
PERCEPTRON = Contender("scikit-learn", perceptron, note="another rule at z = 0, so another θ")
