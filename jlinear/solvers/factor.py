"""Factor the Hessian H: find a triangular basis B with Bᵀ H B = I, so that H⁻¹ = B Bᵀ.

One Cholesky factorisation of ZᵀZ gives the normal equations, which lose twice the digits that the data
demand. Where that matters, the rows are read again and ZB is factored in turn. This is Cholesky QR: ZB
becomes Q and B becomes R⁻¹, with QR's accuracy, yet every pass is a plain sum over rows.

Columns are taken in order. One that earlier columns explain to within rounding is given up, as in R.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.platforms import if_serial
from .._core.precision import matmul
from .._core.status import Status, first_status
from ..models.model import Model
from ..models.priors import Prior
from .frame import Frame
from .problem import Expansion, Problem

_PANEL = 64
_MAX_PASSES = 8


class Factor(NamedTuple):
    basis: Array
    cost: Array
    gradient: Array
    concave: Array  # whether any row's curvature had to be made positive
    doubt: Array  # about how far Bᵀ H B may be from I
    passes: Array
    going: Array


def factorise(problem: Problem, point: Array | None, basis: Array) -> Factor:
    """Factor the Hessian of cost plus prior. `basis` is an earlier factor, or the identity."""
    frame, precision = problem.frame, problem.prior.precision
    limit = 1e3 * problem.eps if problem.small else problem.eps**0.4

    def read_again(factor: Factor) -> Factor:
        return _improve(factor, problem.expand(point, factor.basis), frame, precision, limit)

    factor = _begin(basis, problem.small)
    if not problem.small:
        # Multiplying by a basis doubles the work of a pass, so try without.
        factor = _improve(factor, problem.expand(point), frame, precision, limit)
    return while_loop(lambda factor: factor.going, read_again, factor)


def true_basis(problem: Problem, point: Array, basis: Array, concave: Array) -> tuple[Array, Array]:
    """The true Hessian's basis and OK, where `concave` rows made the sums use a stand-in.

    If the true Hessian is not positive definite, the status is INDEFINITE, and the basis is still that of a
    stand-in, whose step is sure to descend.
    """
    unchanged: tuple[Array, Any] = basis, np.int32(Status.OK)
    if problem.model.convex:
        return unchanged
    return when(
        concave, lambda: _bend(problem.model, basis, problem.hessian(point, basis), problem.prior), unchanged
    )


@jit
def _bend(model: Model, basis: Array, hessian: Array, prior: Prior) -> tuple[Array, Array]:
    hessian += matmul(basis.T, matmul(prior.precision, basis))
    change, doubt = orthonormalise(hessian)
    definite, other = (kept(change) == kept(basis)).all() & (doubt < 1e-3), basis
    if model.outputs > 1:  # Gershgorin's stand-in is too cautious where z's entries differ in their units.
        values, vectors = jnp.linalg.eigh(hessian)
        sizes = jnp.maximum(jnp.abs(values), jnp.finfo(values.dtype).eps ** 0.5)
        mirrored = jnp.where(
            kept(basis)[None] & kept(basis)[:, None], matmul(vectors * sizes[None], vectors.T), 0
        )
        other = matmul(basis, orthonormalise(mirrored)[0])
    return jnp.where(definite, matmul(basis, change), other), first_status((~definite, Status.INDEFINITE))


def kept(basis: Array) -> Array:
    """Which coefficients a basis lets vary."""
    return jnp.diagonal(basis) != 0


def solve(basis: Array, vector: Array) -> Array:
    """H⁻¹ vector."""
    return matmul(basis, matmul(vector, basis))


def orthonormalise(gram: Array, noise: Array | None = None) -> tuple[Array, Array]:
    """Gram-Schmidt in the inner product `gram`. Returns the triangular basis, and the doubt in it.

    A combination v is given up, as a zero column, if its length is at most that of `noise @ v`. One that is
    lost in the rounding of `gram` itself is left for a later pass to decide, and makes the doubt large.
    It calls no LAPACK routine, so it vectorises under `vmap`.
    """
    n, diagonal = len(gram), jnp.diagonal(gram)
    unit = jnp.where(diagonal <= 0, 0, jax.lax.rsqrt(jnp.where(diagonal <= 0, 1, diagonal)))
    width = min(n, _PANEL)
    extra = -n % width
    gram = jnp.pad(unit[:, None] * gram * unit[None], (0, extra))
    # Each vector is stacked on its image under `noise`, so that both are combined alike.
    images = jnp.zeros((0, n), gram.dtype) if noise is None else noise * unit[None]
    start = jnp.concatenate([jnp.eye(n + extra, dtype=gram.dtype), jnp.pad(images, ((0, 0), (0, extra)))])

    def next_panel(used: Array, first: Array) -> tuple[Array, Array]:
        vectors, products = (jax.lax.dynamic_slice_in_dim(a, first, width, 1) for a in (start, gram))
        vectors -= matmul(used, matmul(used[: n + extra].T, products))
        top = vectors[: n + extra]
        vectors, trusted = _orthonormalise_panel(vectors, matmul(top.T, matmul(gram, top)), n + extra)
        used = jax.lax.dynamic_update_slice_in_dim(used, jnp.where(trusted[None], vectors, 0), first, 1)
        return used, vectors[:n]

    if n == width:
        basis = _orthonormalise_panel(start, gram, n)[0][:n]
    else:
        panels = jax.lax.scan(next_panel, 0 * start, jnp.arange(0, n, width))[1]
        basis = jnp.moveaxis(panels, 0, 1).reshape(n, -1)[:, :n]
    basis = jnp.where(unit[None] == 0, 0, basis)
    growth = jnp.sum(basis**2) - jnp.sum(kept(basis), dtype=basis.dtype)
    return unit[:, None] * basis, jnp.finfo(gram.dtype).eps * (1 + growth)


def _by_cholesky(gram: Array, noise: Array) -> tuple[Array, Array]:
    """The same from two library calls, unless a column is in doubt. A GPU launches kernels for each step."""
    unit, eps = jax.lax.rsqrt(jnp.diagonal(gram)), jnp.finfo(gram.dtype).eps
    lower = jax.lax.linalg.cholesky(unit[:, None] * gram * unit[None], symmetrize_input=False)
    eye = jnp.eye(len(gram), dtype=gram.dtype)
    inverse = jax.lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
    basis, lengths = unit[:, None] * inverse.T, jnp.sum(inverse**2, axis=1)
    trusted = jnp.maximum(32 * eps * lengths, jnp.sum(matmul(noise, basis) ** 2, axis=0)) < 0.5
    found = basis, eps * (1 + jnp.sum(lengths - 1))
    return when(~trusted.all(), lambda: orthonormalise(gram, noise), found, "dependent")


def _orthonormalise_panel(vectors: Array, products: Array, n: int) -> tuple[Array, Array]:
    """Make the vectors orthonormal, given their inner products. Also says which of them can be trusted."""
    width = len(products)

    def floors(rows: Array) -> tuple[Array, Array]:
        """The squared lengths below which a vector is lost in the rounding of `products`, and in noise."""
        squares = rows[..., width:] ** 2
        return 32 * jnp.finfo(rows.dtype).eps * squares[..., :n].sum(axis=-1), squares[..., n:].sum(axis=-1)

    def is_trusted(j: Array, row: Array) -> Array:
        return row[j] > jnp.maximum(*floors(row))

    system = small.eliminate(jnp.concatenate([products, vectors.T], axis=1), is_trusted)
    pivots = small.diagonal(system)
    rounding, noise = floors(system)
    squares = jnp.maximum(pivots, rounding)
    lengths = jnp.where(squares <= noise, 0, jax.lax.rsqrt(squares))
    return system[:, width:].T * lengths[None], pivots > jnp.maximum(rounding, noise)


@jit(static_argnums=1)
def _begin(basis: Array, reuse: bool) -> Factor:
    zero = jnp.zeros((), basis.dtype)
    basis = basis if reuse else jnp.diag(kept(basis).astype(basis.dtype))
    return Factor(
        basis, zero, jnp.zeros_like(basis[0]), jnp.array(False), zero, jnp.int32(0), jnp.array(True)
    )


@jit
def _improve(factor: Factor, sums: Expansion, frame: Frame, precision: Array, limit: float) -> Factor:
    old, eps = factor.basis, float(jnp.finfo(precision.dtype).eps)
    gram = sums.hessian + matmul(old.T, matmul(precision, old))
    gram = jnp.where(kept(old)[:, None] & kept(old)[None], gram, 0)
    # A column is uncertain by our own arithmetic, by its rounding before it was centred, and by the prior's.
    noise = jnp.sqrt(
        eps**1.6 * sums.squares
        + (eps * jnp.resize(frame.centre * frame.scale, (len(old),))) ** 2 * sums.weight
        + 8 * len(old) * eps * jnp.diagonal(precision)
    )
    change, doubt = if_serial(orthonormalise, _by_cholesky, gram, noise[:, None] * old)
    basis = matmul(old, change)
    # Later columns may have been built on one that is given up only now.
    cleared = jnp.where(kept(basis)[:, None], basis, 0)
    going = (doubt > limit) | (cleared != basis).any()
    going &= jnp.isfinite(doubt) & (factor.passes + 1 < _MAX_PASSES)
    return Factor(cleared, sums.cost, sums.gradient, sums.concave > 0, doubt, factor.passes + 1, going)
