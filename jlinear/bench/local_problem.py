"""The data of the local workloads, and the plain per-query fit that their answers are held against."""

from typing import NamedTuple

import jax
import numpy as np


class LocalProblem(NamedTuple):
    X: np.ndarray  # (rows, predictors)
    y: np.ndarray
    queries: np.ndarray
    tau: float

    def first_queries(self, pairs: float) -> tuple[np.ndarray, float]:
        """The first queries, making about `pairs` row-query pairs, and all queries' count over theirs.

        There are at least as many as `reference` answers.
        """
        queries = self.queries[: max(CHECKED, 16 * round(pairs / len(self.X) / 16))]
        return queries, len(self.queries) / len(queries)


CHECKED = 64


def uniform(rows: int, queries: int, predictors: int, tau: float, dtype: np.dtype) -> LocalProblem:
    """x uniform on [-1, 1] in each predictor, and y = Σ sin 3x + 0.1 · noise."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, predictors))
    y = np.sin(3 * X).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    at = rng.uniform(-1, 1, (queries, predictors))
    return LocalProblem(X.astype(dtype), y.astype(dtype), at.astype(dtype), tau)


def clustered(rows: int, queries: int, predictors: int, tau: float, dtype: np.dtype) -> LocalProblem:
    """Eight clusters of unequal size and width. Half of the checked queries lie anywhere, in the gaps too."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-1, 1, (8, predictors))
    widths = np.geomspace(0.005, 0.1, 8)[:, None]
    cluster = rng.choice(8, rows + queries, p=rng.dirichlet(np.ones(8)))
    X, at = np.split(centres[cluster] + widths[cluster] * rng.normal(size=(len(cluster), predictors)), [rows])
    at[:CHECKED:2] = rng.uniform(-1, 1, at[:CHECKED:2].shape)
    y = np.sin(3 * X).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    return LocalProblem(X.astype(dtype), y.astype(dtype), at.astype(dtype), tau)


def on_device(problem: LocalProblem, *others: np.ndarray) -> tuple:
    return jax.device_put((*problem[:3], problem.X.dtype.type(problem.tau), *others))


def flops(problem: LocalProblem) -> float:
    """For each pair: the distance, the weight, and a multiply-add for each moment."""
    rows, d = problem.X.shape
    moments = (d + 1) * (d + 2) // 2 + d + 1
    return rows * len(problem.queries) * (3 * d + 4 + 2 * moments)


def reference(problem: LocalProblem, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Gaussian local linear values at the first queries: float64, centred on each query, solved by SVD."""
    X = problem.X.astype(float)
    y = problem.y.astype(float)
    values = []
    for query in problem.queries[:CHECKED]:
        offsets = X - query
        squared = np.sum(offsets**2, axis=1)
        root = np.sqrt(weights, dtype=float) * np.exp((squared.min() - squared) / (4 * problem.tau**2))
        near = root > 1e-15
        design = np.column_stack([root[near], root[near, None] * offsets[near]])
        values.append(np.linalg.lstsq(design, root[near] * y[near])[0][0])
    return np.array(values)


def span_reference(problem: LocalProblem) -> np.ndarray:
    """The same with the tricube kernel, where `tau` is the share of the rows in each neighbourhood."""
    X = problem.X.astype(float)
    y = problem.y.astype(float)
    last = int(problem.tau * len(X) + 1e-5) - 1
    values = []
    for query in problem.queries[:CHECKED]:
        distance = np.linalg.norm(X - query, axis=1)
        root = np.maximum(1 - (distance / np.partition(distance, last)[last]) ** 3, 0) ** 1.5
        design = np.column_stack([root, root[:, None] * (X - query)])
        values.append(np.linalg.lstsq(design, root * y)[0][0])
    return np.array(values)
