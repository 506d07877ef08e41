"""Seeded problems of one shape, so that the tests share compiled code, and plain NumPy answers to them."""

import numpy as np
from scipy.special import expit

THETA = np.array([0.3, 1.0, -0.7, 0.5])


def problem(model, seed=0, rows=60):
    """X with a leading column of ones, y for the named model, and weights."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 3))])
    z = X @ THETA
    if model == "poisson":
        return X, 1.0 * rng.poisson(np.exp(z)), rng.uniform(0.5, 2, rows)
    if model == "softmax":
        scores = np.column_stack([0 * z, z, X @ THETA[::-1]]) + rng.gumbel(size=(rows, 3))
        return X, 1.0 * scores.argmax(axis=1), rng.uniform(0.5, 2, rows)
    y = z + rng.normal(size=rows) if model == "linear" else 1.0 * (z + rng.logistic(size=rows) > 0)
    return X, y, rng.uniform(0.5, 2, rows)


def newton(model, X, y, weights=1.0, precision=0.0, mean=0.0, offset=0.0):
    """The textbook iteration."""
    theta = np.zeros(X.shape[1])
    precision = precision if np.ndim(precision) == 2 else precision * np.eye(len(theta))
    for _ in range(25):
        z = X @ theta + offset
        h, slope = (z, np.ones_like(z)) if model == "linear" else (expit(z), expit(z) * expit(-z))
        gradient = X.T @ (weights * (h - y)) + precision @ (theta - mean)
        theta = theta - np.linalg.solve((X.T * weights * slope) @ X + precision, gradient)
    return theta


def differences(f, x, step=1e-6):
    """The Jacobian of f by central differences, with the input's axes last."""
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(-1, *x.shape) if x.ndim else [step]
    columns = [(np.asarray(f(x + move)) - np.asarray(f(x - move))) / (2 * step) for move in moves]
    return np.stack(columns, axis=-1).reshape(np.shape(columns[0]) + x.shape)
