"""The data of the wide and sparse workloads, and the objectives by which their answers are judged."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

PER_ROW = 50
STRENGTHS = 50
NEIGHBOUR_CORRELATION = 0.6


class Penalised(NamedTuple):
    """A logistic fit with no intercept, since liblinear would penalise one."""

    X: sparse.csr_array
    y: np.ndarray
    ridge: float
    l1: float

    def objective(self, theta: np.ndarray) -> np.ndarray:
        theta = np.ravel(theta).astype(float)
        z = self.X @ theta
        cost = np.sum(np.logaddexp(0, z) - self.y * z)
        return np.array([cost + self.ridge * theta @ theta / 2 + self.l1 * np.abs(theta).sum()])


class LassoPath(NamedTuple):
    """Least squares with no intercept, at each of several strengths."""

    X: np.ndarray
    y: np.ndarray
    strengths: np.ndarray

    def objectives(self, thetas: np.ndarray) -> np.ndarray:
        thetas = np.asarray(thetas, float)
        costs = np.sum((thetas @ self.X.T - self.y) ** 2, axis=1) / 2
        return costs + self.strengths * np.abs(thetas).sum(axis=1)


def documents(size: int, dtype: np.dtype) -> tuple[sparse.csr_array, np.ndarray]:
    """A square matrix like that of words in texts: columns by Zipf's law, and rows of unit length."""
    rng = np.random.default_rng(0)
    shares = np.cumsum(1 / np.arange(1, size + 1))
    columns = np.zeros((size, min(PER_ROW, size // 4)), np.int32)
    repeated = np.ones(columns.shape, bool)
    while repeated.any():
        columns[repeated] = np.searchsorted(shares, shares[-1] * rng.random(repeated.sum()))
        unsettled = repeated.any(axis=1)
        columns[unsettled] = np.sort(columns[unsettled], axis=1)
        repeated[unsettled] = np.diff(columns[unsettled], axis=1, prepend=-1) == 0
    values = rng.random(columns.shape)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    starts = np.arange(size + 1, dtype=np.int32) * columns.shape[1]
    X = sparse.csr_array((values.astype(dtype).ravel(), columns.ravel(), starts), (size, size))
    z = X @ (2 * rng.standard_normal(size))
    return X, (rng.random(size) < expit(z - z.mean())).astype(dtype)


def ridge(size: int, dtype: np.dtype) -> Penalised:
    return Penalised(*documents(size, dtype), ridge=1.0, l1=0.0)


def lasso(size: int, dtype: np.dtype) -> Penalised:
    """The strength is a hundredth of the least that empties the fit."""
    X, y = documents(size, dtype)
    return Penalised(X, y, ridge=0.0, l1=float(np.abs((y - 0.5) @ X).max()) / 100)


def lasso_path(rows: int, dtype: np.dtype) -> LassoPath:
    """Each column is correlated with the last, and one in 50 matters. The strengths fall a hundredfold."""
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((rows * 5 // 2, rows))
    for j in range(1, len(columns)):
        columns[j] *= np.sqrt(1 - NEIGHBOUR_CORRELATION**2)
        columns[j] += NEIGHBOUR_CORRELATION * columns[j - 1]
    X = np.ascontiguousarray(columns.T, dtype)
    z = X[:, ::50] @ rng.standard_normal(X[:, ::50].shape[1])
    y = (z + z.std() / 3 * rng.standard_normal(rows)).astype(dtype)
    return LassoPath(X, y, np.abs(y @ X).max() * np.geomspace(1, 0.01, STRENGTHS))
