"""The step of each query by QR, for the few whose covariance defeats conjugate gradients."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from ..._core.flow import named_loop
from .design import System

# A pivot must be this many roundings of its column. Each refinement then gains about two digits.
_LEAST_PIVOT = 256


def by_qr(x: Array, system: System) -> Array:
    """Each query's step, or NaN if its matrix is singular. Only one query's matrix is held at a time."""
    count = system.root.shape[1]

    def solve_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, steps = state
        index = jax.lax.argmax(waiting.ravel(), 0, jnp.uint32)
        corner = index // count, index % count, jnp.uint32(0)
        own = jax.tree.map(lambda leaf: jax.lax.dynamic_slice(leaf, corner, (1, 1, leaf.shape[2])), system)
        step = _step(jax.lax.dynamic_index_in_dim(x, corner[0], keepdims=False), own)
        return (
            jax.lax.dynamic_update_slice(waiting, jnp.zeros((1, 1, 1), x.dtype), corner),
            jax.lax.dynamic_update_slice(steps, step[None, None], corner),
        )

    waiting = jnp.max(jnp.abs(system.residual), axis=2, keepdims=True)
    with named_loop("doubtful-queries"):
        return jax.lax.while_loop(
            lambda state: jnp.max(state[0]) > 0, solve_next, (waiting, system.residual)
        )[1]


def _step(x: Array, own: System) -> Array:
    root, mean, ridge, residual = (leaf[0] for leaf in own)
    identity = np.eye(x.shape[1], dtype=x.dtype)
    R = jnp.linalg.qr(jnp.vstack([root.T * (x - mean), jnp.sqrt(ridge) * identity]), mode="r")
    step = cho_solve((R, False), residual[0])

    pivots = jnp.sum(R * identity, axis=0)
    squared_columns = jnp.sum(R**2, axis=0) + jnp.sum(root**2) * mean[0] ** 2  # before they were centred
    has_rank = pivots**2 > (_LEAST_PIVOT * jnp.finfo(x.dtype).eps) ** 2 * squared_columns
    return jnp.where(has_rank, step, jnp.nan)
