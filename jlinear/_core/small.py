"""A symmetric solve that vectorises under `vmap` and reports its pivots.

Batched LAPACK calls run one at a time on a CPU, and a failed Cholesky factorisation is a silent NaN.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# Beyond this size, unrolling costs more to compile than it saves.
_UNROLLED = 4


def solve(
    gram: Float[Array, "n n"], rhs: Float[Array, "n k"], floor: Float[Array, " n"]
) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
    """Solve `gram @ x = rhs` for a positive semi-definite matrix by Gauss-Jordan elimination.

    Unknowns are taken in order. One whose pivot is at most its `floor` is given up and set to zero, so
    earlier unknowns have priority. Returns x and the pivots, which are zero for the unknowns given up.
    """
    n = gram.shape[0]
    index = jnp.arange(n, dtype=jnp.int32)

    def eliminate(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        system, pivots = state
        row = jax.lax.dynamic_index_in_dim(system, j, axis=0, allow_negative_indices=False)
        column = jax.lax.dynamic_index_in_dim(system, j, axis=1, allow_negative_indices=False)
        pivot = column[j, 0]
        kept = pivot > floor[j]
        row = jnp.where(kept, row / jnp.where(kept, pivot, 1), 0)
        here = index == j.astype(jnp.int32)
        return jnp.where(here[:, None], row, system - column * row), jnp.where(here & kept, pivot, pivots)

    start = jnp.concatenate([gram, rhs], axis=1), 0 * jnp.diagonal(gram)
    (system, pivots), _ = jax.lax.scan(
        lambda state, j: (eliminate(j, state), None), start, index, unroll=n <= _UNROLLED
    )
    return system[:, n:], pivots
