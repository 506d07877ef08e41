"""`vmap` around `lwr`, beside the same work in one call. Both are under `jit`."""

from collections.abc import Callable

import jax
import numpy as np

from jlinear.bench import textbook
from jlinear.bench.definitions import Contender, Target, Trial, Workload
from jlinear.bench.local_problem import LocalProblem, on_device, reference, uniform

from .traced import values

ROWS = 100_000
QUERIES = 128
RESPONSES = 32
TAU = 0.1
NEAR_ONE_CALL = Target(["one call"], 1 / 1.5, 1e-9)


def one_response(rows: int, dtype: np.dtype) -> LocalProblem:
    return uniform(rows, QUERIES, 2, TAU, dtype)


def many_responses(rows: int, dtype: np.dtype) -> LocalProblem:
    """The same rows. Each response has further noise of its own."""
    problem = one_response(rows, dtype)
    noise = 0.1 * np.random.default_rng(1).standard_normal((rows, RESPONSES), dtype)
    return problem._replace(y=problem.y[:, None] + noise)


def each_reference(problem: LocalProblem) -> np.ndarray:
    return np.column_stack([reference(problem._replace(y=y)) for y in problem.y.T])


def over_queries(X: jax.Array, y: jax.Array, queries: jax.Array, tau: jax.Array) -> jax.Array:
    return jax.vmap(lambda query: values(X, y, query[None], tau)[0])(queries)


def over_responses(smoother: Callable) -> Callable:
    return jax.vmap(smoother, in_axes=(None, 1, None, None), out_axes=1)


def jitted(name: str, smoother: Callable) -> Contender:
    def prepare(problem: LocalProblem) -> Trial:
        call = jax.jit(smoother)
        arguments = on_device(problem)
        return Trial(lambda: call(*arguments))

    return Contender(name, prepare)


WORKLOADS = [
    Workload(
        "mapped-queries",
        f"vmap of lwr over {QUERIES} queries, 2 predictors, tau {TAU}",
        ROWS,
        one_response,
        [jitted("jlinear", over_queries), jitted("one call", values), jitted("plain JAX", textbook.vmapped)],
        reference,
        target=NEAR_ONE_CALL,
    ),
    Workload(
        "mapped-responses",
        f"vmap of lwr over {RESPONSES} responses at {QUERIES} queries, 2 predictors, tau {TAU}",
        ROWS,
        many_responses,
        [
            jitted("jlinear", over_responses(values)),
            jitted("one call", values),
            jitted("plain JAX", over_responses(textbook.vmapped)),
        ],
        each_reference,
        target=NEAR_ONE_CALL,
    ),
]
