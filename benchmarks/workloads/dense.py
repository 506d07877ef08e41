"""Gaussian LWR where every row matters to every query."""

import jlinear as jl

from ..definitions import Contender, Target, Trial, Workload
from ..local_problem import LocalProblem, reference, uniform
from ..peers.keops import PYKEOPS
from ..peers.textbook import NUMPY_LOOP, PLAIN_VMAP, PYTORCH


def ours(problem: LocalProblem) -> Trial:
    X, y, queries, tau = problem
    lwr = jl.lwr
    return Trial(lambda: lwr(X, y, queries, tau=tau).value)


def flops(problem: LocalProblem) -> float:
    """For each pair: the distance, the weight, and a multiply-add for each moment."""
    rows, d = problem.X.shape
    moments = (d + 1) * (d + 2) // 2 + d + 1
    return rows * len(problem.queries) * (3 * d + 4 + 2 * moments)


def dense(name: str, rows: int, queries: int, predictors: int, tau: float, **options) -> Workload:
    return Workload(
        name,
        f"Gaussian LWR, {predictors} predictors, tau {tau}, {queries:,} queries",
        rows,
        lambda size, dtype: uniform(size, queries, predictors, tau, dtype),
        [Contender("jlinear", ours), PYKEOPS, PLAIN_VMAP, PYTORCH, NUMPY_LOOP],
        reference,
        flops=flops,
        **options,
    )


TARGET = Target(["PyKeOps"], ratio=5, error=1e-9, megabytes=500)
WORKLOADS = [
    dense("dense", 102_400, 2048, 4, 0.3, target=TARGET),
    dense("dense-8", 102_400, 2048, 8, 0.7, target=TARGET),
    dense("dense-tiny", 100, 16, 4, 0.7, target=Target(error=1e-9)),
    dense("dense-square", 2**20, 2**20, 4, 0.3, target=Target(["plain vmap"], 10, 1e-9), devices=["gpu"]),
]
