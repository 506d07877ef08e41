"""Gaussian LWR as most people first write it: one weighted least-squares fit for each query."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from .._core.types import Numbers
from .definitions import Contender, Trial
from .local_problem import LocalProblem


def fit_one(xp: ModuleType, design: Numbers, y: Numbers, tau: Numbers, query: Numbers) -> Numbers:
    """The lectures' fit at one query, in the array library `xp`. `design` has a leading column of ones."""
    weights = xp.exp(-((design[:, 1:] - query[None, :]) ** 2).sum(1) / (2 * tau**2))
    weighted = design.T * weights[None, :]
    theta = xp.linalg.solve(weighted @ design, weighted @ y)
    return theta[0] + (theta[1:] * query).sum()


def vmapped(X: jax.Array, y: jax.Array, queries: jax.Array, tau: jax.Array) -> jax.Array:
    """That fit at all the queries at once, in JAX."""
    design = jnp.column_stack([jnp.ones_like(y), X])
    return jax.vmap(lambda query: fit_one(jnp, design, y, tau, query))(queries)


def _design(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X), X.dtype), X])


def _batch_and_pairs() -> tuple[int, float]:
    if jax.default_backend() == "cpu":
        return (16, 3e7)
    return (256, 5e9)


def numpy_loop(problem: LocalProblem) -> Trial:
    X, y, _, tau = problem
    queries, scale = problem.first_queries(1e7)

    def call() -> np.ndarray:
        design = np.asfortranarray(_design(X))  # NumPy's loops are fastest down long columns.
        return np.array([fit_one(np, design, y, tau, query) for query in queries])

    return Trial(call, scale=scale)


def plain_vmap(problem: LocalProblem) -> Trial:
    X, y, _, tau = problem
    batch, pairs = _batch_and_pairs()
    queries, scale = problem.first_queries(pairs)

    @jax.jit
    def fit_all(design: jax.Array, y: jax.Array, queries: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return jax.lax.map(lambda query: fit_one(jnp, design, y, tau, query), queries, batch_size=batch)

    return Trial(lambda: fit_all(_design(X), y, queries), scale=scale)


def pytorch(problem: LocalProblem) -> Trial:
    import torch

    X, y, _, tau = problem
    batch, pairs = _batch_and_pairs()
    queries, scale = problem.first_queries(pairs)
    if jax.default_backend() == "cpu":
        device = "cpu"
    else:
        device = "cuda"

    def call() -> np.ndarray:
        design, response, at = (torch.as_tensor(a, device=device) for a in (_design(X), y, queries))
        fit_all = torch.vmap(lambda query: fit_one(torch, design, response, tau, query), chunk_size=batch)
        return fit_all(at).cpu().numpy()

    return Trial(call, scale=scale)


NUMPY_LOOP = Contender("NumPy loop", numpy_loop, compiles=False)
PLAIN_VMAP = Contender("plain vmap", plain_vmap)
PYTORCH = Contender("PyTorch", pytorch, needs=["torch"])
