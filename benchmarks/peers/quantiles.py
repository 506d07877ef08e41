"""Quantile regression by statsmodels, by scikit-learn, and as a linear program."""

import numpy as np
from scipy.optimize import linprog

from jlinear.bench.definitions import Contender, Trial

from ..global_problem import GlobalProblem, coefficients

_SCIKIT_ROWS = 20_000  # It takes minutes on more. Its time grows faster than the rows, so scaling favours it.


def linear_program(problem: GlobalProblem, level: float) -> np.ndarray:
    """θ with the intercept first, from the dual program."""
    design = np.column_stack([np.ones(len(problem.y)), problem.X])
    zeros = np.zeros(design.shape[1])
    found = linprog(-problem.y, A_eq=design.T, b_eq=zeros, bounds=(level - 1, level), method="highs-ipm")
    return -found.eqlin.marginals


def statsmodels(level: float) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        from statsmodels.regression.quantile_regression import QuantReg

        model = QuantReg(problem.y, np.column_stack([np.ones(len(problem.y)), problem.X]))
        return Trial(lambda: model.fit(level).params)

    return Contender("QuantReg", prepare, needs=["statsmodels"], compiles=False, note="approximate")


def scikit(level: float) -> Contender:
    def prepare(problem: GlobalProblem) -> Trial:
        from sklearn.linear_model import QuantileRegressor

        model = QuantileRegressor(quantile=level, alpha=0, solver="highs-ipm")
        rows = min(len(problem.y), _SCIKIT_ROWS)
        X, y = (array[:rows] for array in problem)
        if rows < len(problem.y):
            return Trial(lambda: model.fit(X, y), lambda _: None, len(problem.y) / rows)
        return Trial(lambda: model.fit(X, y), coefficients)

    return Contender("scikit-learn", prepare, compiles=False, note="highs-ipm")
