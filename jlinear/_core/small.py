"""A symmetric solve that vectorises under `vmap` and reports its pivots.

Batched LAPACK calls run one at a time on a CPU, and a failed Cholesky factorisation is a silent NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# Beyond this size, unrolling costs more to compile than it saves.
_UNROLLED = 4


def solve(
    gram: Float[Array, "n n *batch"], rhs: Float[Array, "n k *batch"], floor: Float[Array, "n *batch"]
) -> tuple[Float[Array, "n k *batch"], Float[Array, "n *batch"]]:
    """Solve `gram @ x = rhs` for a positive semi-definite matrix by Gauss-Jordan elimination.

    Unknowns are taken in order. One whose pivot is at most its `floor` is given up and set to zero, so
    earlier unknowns have priority. Returns x and the pivots, which are zero for the unknowns given up.
    A batch goes on the last axes, where a CPU's vector units reach it.
    """
    solution, pivots, _ = _eliminate(gram, rhs, floor)
    return solution, pivots


def orthogonaliser(gram: Float[Array, "n n"], floor: Float[Array, " n"]) -> Float[Array, "n n"]:
    """The unit lower-triangular T for which `T @ gram @ T.T` is diagonal: Gram-Schmidt, from moments.

    A term whose pivot is at most its `floor` is not subtracted from later terms.
    """
    return _eliminate(gram, jnp.eye(len(gram), dtype=gram.dtype), floor)[2]


def _eliminate(gram: Array, rhs: Array, floor: Array) -> tuple[Array, Array, Array]:
    """The solution, the pivots, and each row of the right-hand side as it stood at its own step."""
    n = gram.shape[0]
    index = jnp.arange(n, dtype=jnp.int32)

    def step(system: Array, j: Array) -> tuple[Array, Any]:
        row = jax.lax.dynamic_index_in_dim(system, j, axis=0, allow_negative_indices=False)
        column = jax.lax.dynamic_index_in_dim(system, j, axis=1, allow_negative_indices=False)
        pivot = column[j, 0]
        kept = pivot > floor[j]
        scaled = row * (kept.astype(pivot.dtype) / jnp.where(kept, pivot, 1))[None, None]
        system = jnp.where(jnp.expand_dims(index == j, range(1, gram.ndim)), scaled, system - column * scaled)
        return system, (jnp.where(kept, pivot, 0), row[0, n:])

    system = jnp.concatenate([gram, rhs], axis=1)
    system, (pivots, rows) = jax.lax.scan(step, system, index, unroll=n <= _UNROLLED)
    return system[:, n:], pivots, rows
