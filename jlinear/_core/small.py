"""A symmetric solve that vectorises under `vmap` and reports its pivots.

Batched LAPACK calls run one at a time on a CPU, and a failed Cholesky factorisation is a silent NaN.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# Beyond this size, unrolling costs more to compile than it saves.
_UNROLLED = 4


def product(matrix: Float[Array, "n n *batch"], array: Float[Array, "n ..."]) -> Array:
    """A matrix times the first axis of an array, for each member of a batch on the last axes."""
    n, batch = len(matrix), matrix.shape[2:]
    columns = array.reshape(n, math.prod(array.shape[1 : array.ndim - len(batch)]), *batch)
    if not batch or n > _UNROLLED or not 0 < columns.shape[1] <= _UNROLLED:
        return jnp.einsum("ij...,jk...->ik...", matrix, columns, precision="highest").reshape(array.shape)
    # Written out, it has no sum over a short axis in either direction. Those are many times slower on a CPU.
    left, right = ([jnp.unstack(row) for row in jnp.unstack(a)] for a in (matrix, columns.swapaxes(0, 1)))
    found = [jnp.stack([functools.reduce(jnp.add, map(jnp.multiply, a, b)) for b in right]) for a in left]
    return jnp.stack(found).reshape(array.shape)


@jax.custom_jvp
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


@solve.defjvp
def _solve_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
    """dx = gram⁻¹ (d rhs − d gram · x), which spares differentiating the steps. Pivots have no derivative."""
    (gram, rhs, floor), k = primals, primals[1].shape[1]
    both, pivots = solve(gram, jnp.concatenate([rhs, identity(len(gram), floor)], axis=1), floor)
    solution, inverse = both[:, :k], both[:, k:]
    return (solution, pivots), (
        product(inverse, tangents[1] - product(tangents[0], solution)),
        jnp.zeros_like(pivots),
    )


def identity(n: int, like: Float[Array, "k *batch"]) -> Float[Array, "n n *batch"]:
    """The identity matrix, for each member of a batch."""
    eye = jnp.expand_dims(jnp.eye(n, dtype=like.dtype), range(2, like.ndim + 1))
    return jnp.broadcast_to(eye, (n, n, *like.shape[1:]))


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
