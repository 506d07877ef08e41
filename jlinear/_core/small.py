"""A symmetric solve that vectorises under `vmap` and reports its pivots.

Batched LAPACK calls run one at a time on a CPU, and a failed Cholesky factorisation is a silent NaN.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

# Beyond this size, writing a product out costs more to compile than it saves.
_UNROLLED = 4


def product(matrix: Float[Array, "n n *batch"], array: Float[Array, "n ..."]) -> Array:
    """A matrix times the first axis of an array, for each member of a batch on the last axes."""
    n = len(matrix)
    batch = matrix.shape[2:]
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
    system = eliminate(jnp.concatenate([gram, rhs], axis=1), _above(floor), upwards=True)
    pivots = diagonal(system)
    kept = pivots > floor
    inverses = kept.astype(pivots.dtype) / jnp.where(kept, pivots, 1)
    return system[:, len(gram) :] * inverses[:, None], jnp.where(kept, pivots, 0)


@solve.defjvp
def _solve_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple, tuple]:
    """dx = gram⁻¹ (d rhs − d gram · x), which spares differentiating the steps. Pivots have no derivative."""
    gram, rhs, floor = primals
    gram_change, rhs_change, _ = tangents
    both, pivots = solve(gram, jnp.concatenate([rhs, identity(len(gram), floor)], axis=1), floor)
    solution = both[:, : rhs.shape[1]]
    inverse = both[:, rhs.shape[1] :]
    change = product(inverse, rhs_change - product(gram_change, solution))
    return (solution, pivots), (change, jnp.zeros_like(pivots))


def identity(n: int, like: Float[Array, "k *batch"]) -> Float[Array, "n n *batch"]:
    """The identity matrix, for each member of a batch."""
    eye = jnp.expand_dims(jnp.eye(n, dtype=like.dtype), range(2, like.ndim + 1))
    return jnp.broadcast_to(eye, (n, n, *like.shape[1:]))


def orthogonaliser(gram: Float[Array, "n n"], floor: Float[Array, " n"]) -> Float[Array, "n n"]:
    """The unit lower-triangular T for which `T @ gram @ T.T` is diagonal: Gram-Schmidt, from moments.

    A term whose pivot is at most its `floor` is not subtracted from later terms.
    """
    system = jnp.concatenate([gram, jnp.eye(len(gram), dtype=gram.dtype)], axis=1)
    return eliminate(system, _above(floor))[:, len(gram) :]


def diagonal(matrix: Float[Array, "n width *batch"]) -> Float[Array, "n *batch"]:
    """The diagonal as a strided slice, which XLA fuses with whatever reads it."""
    n, width = matrix.shape[:2]
    entries = matrix.reshape(n * width, *matrix.shape[2:])
    return jax.lax.slice_in_dim(entries, 0, None, width + 1)


def eliminate(
    system: Float[Array, "n width *batch"], is_kept: Callable[[Array, Array], Array], upwards: bool = False
) -> Float[Array, "n width *batch"]:
    """Gaussian elimination without exchanges, on a square matrix with further columns beside it.

    Step j subtracts multiples of row j from the rows below it, if `is_kept(j, row)` accepts its pivot
    `row[j]`. With `upwards` it does so from the rows above as well, which is Gauss-Jordan elimination.
    Returns the further columns beside a matrix of which only the diagonal counts. That holds the pivots.
    """

    def step(j: Array, system: Array) -> Array:
        row = jax.lax.dynamic_index_in_dim(system, j, axis=0, allow_negative_indices=False)
        column = jax.lax.dynamic_index_in_dim(system, j, axis=1, allow_negative_indices=False)
        pivot = jax.lax.dynamic_index_in_dim(row, j, axis=1, allow_negative_indices=False)
        kept = is_kept(j, row[0])[None, None]
        scaled = row * (kept.astype(pivot.dtype) / jnp.where(kept, pivot, 1))
        rows = jax.lax.broadcasted_iota(jnp.int32, system.shape, 0)
        columns = jax.lax.broadcasted_iota(jnp.int32, system.shape, 1)
        changed = rows > j
        if upwards:
            changed = rows != j
        return jnp.where(changed & (columns > j), system - column * scaled, system)

    # The loop is not unrolled, since each copy of the step would be compiled apart.
    return jax.lax.fori_loop(np.int32(0), np.int32(len(system)), step, system)


def _above(floor: Array) -> Callable[[Array, Array], Array]:
    """The rule that keeps a pivot if it exceeds its floor."""
    floor = jnp.asarray(floor)
    return lambda j, row: row[j] > floor[j]
