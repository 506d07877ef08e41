"""The data of the global workloads, and plain NumPy fits that their answers are held against."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class GlobalProblem(NamedTuple):
    X: np.ndarray
    y: np.ndarray


def correlated(rows: int, columns: int, dtype: np.dtype, labels: bool) -> GlobalProblem:
    """A standard normal matrix times (I + 0.3 G). θᵀx has about unit spread, and y is noisy."""
    rng = np.random.default_rng(0)
    mixing = np.eye(columns) + 0.3 * rng.standard_normal((columns, columns))
    X = rng.standard_normal((rows, columns), dtype) @ mixing.astype(dtype)
    theta = rng.standard_normal(columns)
    z = X @ (theta / np.linalg.norm(mixing @ theta)).astype(dtype)
    y = rng.random(rows) < expit(z) if labels else z + rng.standard_normal(rows)
    return GlobalProblem(X, y.astype(dtype))


def newton(problem: GlobalProblem, logistic: bool, weights: np.ndarray | None = None) -> np.ndarray:
    """θ with the intercept first, by full Newton steps in float64 until they stop shrinking."""
    X, y = problem
    weights = np.ones(len(y)) if weights is None else weights
    theta, size = np.zeros(X.shape[1] + 1), np.inf
    while True:
        gradient, hessian = 0.0, 0.0
        for start in range(0, len(y), 2**14):
            rows = slice(start, start + 2**14)
            design = np.column_stack([np.ones(len(y[rows])), X[rows]])
            h = expit(design @ theta) if logistic else design @ theta
            gradient += weights[rows] * (h - y[rows]) @ design
            design *= np.sqrt(weights[rows] * (h * (1 - h) if logistic else 1))[:, None]
            hessian += design.T @ design
        step = np.linalg.solve(hessian, gradient)
        theta, before, size = theta - step, size, np.abs(step).max()
        if size < 1e-12 or before <= size < 1e-6:
            return theta


def coefficients(estimator) -> np.ndarray:
    """A scikit-learn estimator's θ, the intercept first."""
    return np.append(estimator.intercept_, estimator.coef_)
