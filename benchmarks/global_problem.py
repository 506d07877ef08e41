"""The data of the global workloads, and plain NumPy fits that their answers are held against."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

CLASSES = 8


class GlobalProblem(NamedTuple):
    X: np.ndarray
    y: np.ndarray


def correlated(rows: int, columns: int, dtype: np.dtype, model: str) -> GlobalProblem:
    """A standard normal matrix times (I + 0.3 G). θᵀx has about unit spread, and y is the model's draw."""
    rng = np.random.default_rng(0)
    mixing = np.eye(columns) + 0.3 * rng.standard_normal((columns, columns))
    X = rng.standard_normal((rows, columns), dtype) @ mixing.astype(dtype)
    theta = rng.standard_normal((columns, CLASSES) if model == "softmax" else columns)
    z = X @ (theta / np.linalg.norm(mixing @ theta, axis=0)).astype(dtype)
    draws = {
        "linear": lambda: z + rng.standard_normal(rows),
        "logistic": lambda: rng.random(rows) < expit(z),
        "poisson": lambda: rng.poisson(np.exp(z)),
        "softmax": lambda: np.argmax(z + rng.gumbel(size=z.shape), axis=1),
    }
    return GlobalProblem(X, draws[model]().astype(dtype))


def _derivatives(model: str, z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's errors (m, k) and curvatures (m, k, k)."""
    if model == "softmax":
        h = softmax(np.pad(z, ((0, 0), (1, 0))), axis=1)[:, 1:]
        return h - (y[:, None] == np.arange(1, CLASSES)), h[:, :, None] * (np.eye(CLASSES - 1) - h[:, None])
    h = {"linear": np.positive, "logistic": expit, "poisson": np.exp}[model](z)
    slope = {"linear": 1 + 0 * h, "logistic": h * (1 - h), "poisson": h}[model]
    return h - y[:, None], slope[:, :, None]


def newton(problem: GlobalProblem, model: str, weights: np.ndarray | None = None) -> np.ndarray:
    """θ with the intercept first, by full Newton steps in float64 until they stop shrinking.

    Softmax has one after another for each class but the first.
    """
    X, y = problem
    weights = np.ones(len(y)) if weights is None else weights
    k, n = CLASSES - 1 if model == "softmax" else 1, X.shape[1] + 1
    theta, size = np.zeros((k, n)), np.inf
    while True:
        gradient, hessian = 0.0, np.zeros((k, n, k, n))
        for start in range(0, len(y), 2**14):
            rows = slice(start, start + 2**14)
            design = np.column_stack([np.ones(len(y[rows])), X[rows]])
            errors, curvatures = _derivatives(model, design @ theta.T, y[rows])
            gradient += (weights[rows] * errors.T) @ design
            for a, b in np.ndindex(k, k):
                hessian[a, :, b] += (design.T * (weights[rows] * curvatures[:, a, b])) @ design
        step = np.linalg.solve(hessian.reshape(k * n, -1), np.ravel(gradient)).reshape(k, n)
        theta, before, size = theta - step, size, np.abs(step).max()
        if size < 1e-12 or before <= size < 1e-6:
            return theta.ravel()


def coefficients(estimator) -> np.ndarray:
    """A scikit-learn estimator's θ, laid out as `newton` gives it."""
    theta = np.column_stack([np.atleast_1d(estimator.intercept_), np.atleast_2d(estimator.coef_)])
    return (theta if len(theta) == 1 else theta[1:] - theta[0]).ravel()
