"""Local fits inside `jax.jit`, from device arrays, with the data and τ traced."""

from collections.abc import Callable

import jax
import numpy as np

import jlinear as jl
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.keops import PYKEOPS
from jlinear.bench.local_problem import LocalProblem, clustered, on_device, reference, span_reference, uniform

from ..peers.binned import BINNED

# By the count of predictors: the rows, which are as many as the queries, and τ.
SHAPES = {1: (2**20, 0.05), 2: (2**20, 0.1), 3: (2**18, 0.2)}
DIFFERENCED = 16  # queries that the gradient is checked on


def values(X, y, queries, tau, weights=None):
    return jl.lwr(X, y, queries, tau=tau, weights=weights).value


def total(X, y, queries, tau, shares):
    return values(X, y, queries, tau) @ shares


gradient = jax.grad(total, (0, 3))


def maker(data: Callable, predictors: int) -> Callable:
    return lambda size, dtype: data(size, size, predictors, SHAPES[predictors][1], dtype)


def jitted(problem: LocalProblem, *weights: np.ndarray) -> Trial:
    call, arguments = jax.jit(values), on_device(problem, *weights)
    return Trial(lambda: call(*arguments))


def eager(problem: LocalProblem) -> Trial:
    return Trial(lambda: values(*problem))


def unscored(name: str, prepare: Callable, note: str = "") -> Contender:
    """A contender that answers another question, and is there only for its time."""
    return Contender(name, lambda problem: Trial(prepare(problem).call, lambda _: None), note=note)


def forward(predictors: int, data: Callable, target: Target) -> Workload:
    rows, tau = SHAPES[predictors]
    peers = [PYKEOPS, BINNED] if data is uniform else [BINNED]
    return Workload(
        f"jit-{predictors}" + ("" if data is uniform else f"-{data.__name__}"),
        f"lwr under jit, {predictors} {data.__name__} predictors, tau {tau}, a query a row",
        rows,
        maker(data, predictors),
        [Contender("jlinear", jitted), Contender("jlinear, eager", eager), *peers],
        reference,
        target=target,
        bytes_read=lambda problem: sum(array.nbytes for array in problem[:3]),
    )


def direction(problem: LocalProblem) -> np.ndarray:
    """The move of X along which its gradient is checked."""
    return problem.tau * np.random.default_rng(1).standard_normal(problem.X.shape)


def backward(problem: LocalProblem) -> Trial:
    shares = np.ones(len(problem.queries), problem.X.dtype)
    call, arguments = jax.jit(gradient), on_device(problem, shares)

    def answer(_: tuple) -> np.ndarray:
        """The reference is too slow for every query, so the same program is run on a sum over a few."""
        few = jax.device_put(shares * (np.arange(len(shares)) < DIFFERENCED))
        in_X, in_tau = jax.device_get(call(*arguments[:4], few))
        return np.array([np.sum(in_X * direction(problem)), in_tau * problem.tau])

    return Trial(lambda: call(*arguments), answer)


def differences(problem: LocalProblem) -> np.ndarray:
    """The derivatives of the reference's sum along `direction` and in log τ, by a five-point stencil."""
    few, move, step = problem._replace(queries=problem.queries[:DIFFERENCED]), direction(problem), 2e-3
    paths = (lambda t: few._replace(X=few.X + t * move), lambda t: few._replace(tau=few.tau * np.exp(t)))
    sums = np.array([[reference(path(k * step)).sum() for k in (-2, -1, 1, 2)] for path in paths])
    return sums @ [1, -8, 8, -1] / (12 * step)


def differentiated(predictors: int) -> Workload:
    return Workload(
        f"jit-{predictors}-gradient",
        f"the gradient of jit-{predictors}'s sum in X and tau, forward pass included",
        SHAPES[predictors][0],
        maker(uniform, predictors),
        [Contender("jlinear", backward), unscored("jlinear, forward", jitted)],
        differences,
        lambda answer, expected: np.max(np.abs(answer / expected - 1)),
        Target(["jlinear, forward"], 1 / 5, 1e-7),
    )


def spoil(problem: LocalProblem) -> tuple[LocalProblem, np.ndarray]:
    """The problem with its first row at 1e20, and weights of which the second is 1e12."""
    X, weights = problem.X.copy(), np.ones_like(problem.y)
    X[0], weights[1] = 1e20, 1e12
    return problem._replace(X=X), weights


def spanned(traced: bool) -> Callable:
    def prepare(problem: LocalProblem) -> Trial:
        def call(X, y, queries):
            return jl.lwr(X, y, queries, span=problem.tau).value

        call, arguments = (jax.jit(call), jax.device_put(problem[:3])) if traced else (call, problem[:3])
        return Trial(lambda: call(*arguments))

    return prepare


NEAR_EAGER = Target(["jlinear, eager"], 1 / 3, 1e-9)
WORKLOADS = [
    forward(1, uniform, Target(["PyKeOps"], 15_000, 1e-9, 400)),
    forward(2, uniform, Target(["PyKeOps"], 5000, 1e-9)),
    forward(3, uniform, Target(["PyKeOps"], 150, 1e-9)),
    *(forward(predictors, clustered, NEAR_EAGER) for predictors in SHAPES),
    differentiated(1),
    differentiated(2),
    Workload(
        "jit-extremes",
        "jit-1 with one row of weight 1e12 and one x at 1e20",
        SHAPES[1][0],
        maker(uniform, 1),
        [
            Contender("jlinear", lambda problem: jitted(*spoil(problem))),
            unscored("jlinear, plain", lambda p: jitted(p, np.ones_like(p.y)), "without those two rows"),
        ],
        lambda problem: reference(*spoil(problem)),
        target=Target(["jlinear, plain"], 1 / 3, 1e-9),
    ),
    Workload(
        "jit-span",
        "lwr under jit, 1 predictor, span 0.3, a query a row",
        2**18,
        lambda size, dtype: uniform(size, size, 1, 0.3, dtype),
        [Contender("jlinear", spanned(True)), Contender("jlinear, eager", spanned(False))],
        span_reference,
        target=NEAR_EAGER,
    ),
]
