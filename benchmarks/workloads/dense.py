"""Gaussian LWR where every row matters to every query."""

import jax
import numpy as np

import jlinear as jl
from jlinear._core import platforms
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.keops import PYKEOPS, PYKEOPS_DEFAULT
from jlinear.bench.local_problem import LocalProblem, flops, reference, uniform
from jlinear.bench.textbook import NUMPY_LOOP, PLAIN_VMAP, PYTORCH


def ours(problem: LocalProblem) -> Trial:
    X, y, queries, tau = problem
    lwr = jl.lwr
    return Trial(lambda: lwr(X, y, queries, tau=tau).value)


def tiled(step: tuple[int, int]) -> Contender:
    """jlinear with a tile's rows and queries multiplied by these powers of two."""

    def prepare(problem: LocalProblem) -> Trial:
        usual, call = platforms.current(), ours(problem).call
        tile = tuple(int(size * 2**k) for size, k in zip(usual.tile, step, strict=True))

        def with_tiles() -> jax.Array:
            with platforms.assuming(usual._replace(tile=tile)):
                return call()

        return Trial(with_tiles)

    return Contender(f"rows ×{2 ** step[0]:g}, queries ×{2 ** step[1]:g}", prepare)


def differentiated(backward: bool) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        def total(X, y, queries, tau, weights):
            return jl.lwr(X, y, queries, tau=tau, weights=weights).value.sum()

        call = jax.jit(jax.grad(total, range(5)) if backward else total)
        weights = np.ones_like(problem.y)
        return Trial(
            lambda: call(*problem, weights), lambda out: np.asarray(out[2][:, 0]) if backward else None
        )

    return Contender("jlinear" if backward else "jlinear, forward", prepare)


def slopes(problem: LocalProblem) -> np.ndarray:
    """The reference's derivative in the first coordinate of each query, by a five-point stencil."""
    step = 1e-3 * np.eye(problem.X.shape[1])[0]
    values = [reference(problem._replace(queries=problem.queries + k * step)) for k in (-2, -1, 1, 2)]
    return np.array([1, -8, 8, -1]) @ values / (12 * step[0])


def dense(name: str, rows: int, queries: int, predictors: int, tau: float, **options) -> Workload:
    return Workload(
        name,
        f"Gaussian LWR, {predictors} predictors, tau {tau}, {queries:,} queries",
        rows,
        lambda size, dtype: uniform(size, queries, predictors, tau, dtype),
        [Contender("jlinear", ours), PYKEOPS, PLAIN_VMAP, PYTORCH, NUMPY_LOOP, PYKEOPS_DEFAULT],
        reference,
        flops=flops,
        **options,
    )


TARGET = Target(["PyKeOps"], ratio=5, error=1e-9, megabytes=500)
WORKLOADS = [
    dense("dense", 102_400, 2048, 4, 0.3, target=TARGET),
    dense("dense-8", 102_400, 2048, 8, 0.7, target=TARGET),
    dense("dense-tiny", 100, 16, 4, 0.7, target=Target(error=1e-9)),
    Workload(
        "backward",
        "the gradient of 10,000 dense fits in X, y, the queries, tau and the weights, forward pass included",
        100_000,
        lambda size, dtype: uniform(size, 10_000, 4, 0.3, dtype),
        [differentiated(True), differentiated(False)],
        slopes,
        target=Target(["jlinear, forward"], 1 / 5, 1e-7, 1000),
    ),
    Workload(
        "tiles",
        "the dense problem with 16,384 queries, at other tile sizes than the device's own",
        65_536,
        lambda size, dtype: uniform(size, 16_384, 4, 0.3, dtype),
        [tiled(step) for step in [(0, 0), (1, 0), (2, 0), (0, -1), (0, 1)]],
        reference,
        flops=flops,
    ),
]
