"""PyKeOps: its fused Gaussian kernel times the moment columns, then a batched solve."""

import os
from pathlib import Path

import jax
import numpy as np

from .definitions import Contender, Trial
from .local_problem import LocalProblem


def prepare(problem: LocalProblem, native: bool = True) -> Trial:
    if native:  # These flags make its CPU code faster. Its cache ignores flags, so they get their own.
        os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")
        os.environ.setdefault("KEOPS_CACHE_FOLDER", str(Path.home() / ".cache" / "keops-native"))
    from pykeops.numpy import Genred

    X, y, _, tau = problem
    on_cpu = jax.default_backend() == "cpu"
    queries, scale = problem.first_queries(2.1e8 if on_cpu else 1e11)
    n = X.shape[1] + 1
    i, j = np.triu_indices(n)  # Each product of two columns is summed only once.
    variables = [f"q = Vi({n - 1})", f"x = Vj({n - 1})", f"columns = Vj({len(i) + n})"]
    sum_over_rows = Genred("Exp(-SqDist(q, x)) * columns", variables, axis=1, sum_scheme="direct_sum")
    unit = X.dtype.type(1 / (np.sqrt(2) * tau))

    def moment_columns() -> np.ndarray:
        design = np.column_stack([np.ones_like(y), X, y])
        columns = np.empty((len(X), len(i) + n), X.dtype)
        np.einsum("mk,mk->mk", design.take(i, axis=1), design.take(j, axis=1), out=columns[:, : len(i)])
        np.multiply(design[:, :n], y[:, None], out=columns[:, len(i) :])
        return columns

    def call() -> np.ndarray:
        columns = moment_columns()
        moments = sum_over_rows(unit * queries, unit * X, columns, backend="CPU" if on_cpu else "GPU")
        gram = np.empty((len(queries), n, n), X.dtype)
        gram[:, i, j] = gram[:, j, i] = moments[:, : len(i)]
        theta = np.linalg.solve(gram, moments[:, len(i) :, None])[..., 0]
        return theta[:, 0] + np.sum(theta[:, 1:] * queries, axis=1)

    # The columns are formed once however many queries follow, so their time is not scaled up.
    return Trial(call, scale=scale, aside=moment_columns if scale > 1 else None)


PYKEOPS = Contender("PyKeOps", prepare, needs=["pykeops"])
PYKEOPS_DEFAULT = Contender(
    "PyKeOps, default", lambda problem: prepare(problem, False), ["pykeops"], note="its own compiler flags"
)
