"""Factor the Hessian H: find a triangular basis B with Bᵀ H B = I, so that H⁻¹ = B Bᵀ.

One Cholesky factorisation of ZᵀZ gives the normal equations, which lose twice the digits that the data
demand. Where that matters, the rows are read again and ZB is factored in turn. This is Cholesky QR: ZB
becomes Q and B becomes R⁻¹, with QR's accuracy, yet every pass is a plain sum over rows.

Columns are taken in order. One that earlier columns explain to within rounding is given up, as in R.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core import small
from .._core.compiled import jit
from .._core.flow import when, while_loop
from .._core.fusions import is_interpreted, times
from .._core.platforms import if_serial
from .._core.precision import matmul
from .._core.status import Status, first_status
from .._core.types import Numbers
from ..models.model import Model
from ..models.priors import Prior
from .frame import Frame
from .problem import Expansion, FitProblem

_PANEL = 64  # the vectors that are orthonormalised together
_MAX_PASSES = 8  # over the rows, for one factor
_FEW_COLUMNS = 8  # for which even a GPU gains nothing from a library's Cholesky factorisation
# How far Bᵀ H B may be left from I: so many ε in a small problem, and this power of ε in a large one.
_SMALL_DOUBT = 1e3
_LARGE_DOUBT_POWER = 0.4
# A Hessian whose factor is in more doubt than this is not taken to be positive definite.
_DEFINITE_DOUBT = 1e-3
# An inner product is taken to be uncertain by so many ε.
_ROUNDINGS = 32


class Factor(NamedTuple):
    """The basis B, with the cost and the gradient from the same pass over the rows."""

    basis: Array
    cost: Array
    gradient: Array
    concave: Array  # whether any row's curvature had to be made positive
    doubt: Array  # about how far Bᵀ H B may be from I
    passes: Array
    going: Array


def factorise(problem: FitProblem, point: Array | None, basis: Array, opening: Numbers = None) -> Factor:
    """Factor the Hessian of cost plus prior, from `FitProblem.expand`. `basis` is an earlier factor, or I."""
    if problem.small:
        limit = _SMALL_DOUBT * problem.eps
    else:
        limit = problem.eps**_LARGE_DOUBT_POWER
    # Multiplying by a basis doubles the work of a pass, so a large problem first tries without.
    plain = None
    if not problem.small:
        plain = problem.expand(point, None, opening)

    def improve(factor: Factor) -> Factor:
        def read() -> Expansion:
            return problem.expand(point, factor.basis, opening)

        if plain is None:
            sums = read()
        else:
            sums = when(factor.passes > 0, read, plain, "read_again")
        return _improve(factor, sums, problem.frame, problem.prior, limit)

    return while_loop(lambda factor: factor.going, improve, _begin_factor(basis, problem.small))


def true_basis(problem: FitProblem, point: Array, basis: Array, concave: Array) -> tuple[Array, Array]:
    """The true Hessian's basis and OK, where `concave` rows made the sums use a stand-in.

    If the true Hessian is not positive definite, the status is INDEFINITE, and the basis is still that of a
    stand-in, whose step is sure to descend.
    """
    unchanged: tuple[Array, Numbers] = basis, np.int32(Status.OK)
    if problem.model.convex:
        return unchanged
    return when(
        concave,
        lambda: _factor_true_hessian(problem.model, basis, problem.hessian(point, basis), problem.prior),
        unchanged,
    )


@jit
def _factor_true_hessian(model: Model, basis: Array, hessian: Array, prior: Prior) -> tuple[Array, Array]:
    hessian += prior.hessian_in(basis)
    change, doubt = orthonormalise(hessian)
    definite = (kept(change) == kept(basis)).all() & (doubt < _DEFINITE_DOUBT)
    other = basis
    if model.outputs > 1:  # Gershgorin's stand-in is too cautious where z's entries differ in their units.
        values, vectors = jnp.linalg.eigh(hessian)
        sizes = jnp.maximum(jnp.abs(values), jnp.finfo(values.dtype).eps ** 0.5)
        mirrored = jnp.where(
            kept(basis)[None] & kept(basis)[:, None], matmul(vectors * sizes[None], vectors.T), 0
        )
        other = matmul(basis, orthonormalise(mirrored)[0])
    return jnp.where(definite, matmul(basis, change), other), first_status((~definite, Status.INDEFINITE))


@jit
def identity(like: Array) -> Array:
    """The basis before any Hessian is factored, for points like this one."""
    return jnp.eye(len(like), dtype=like.dtype)


def kept(basis: Array) -> Array:
    """Which coefficients a basis lets vary."""
    return small.diagonal(basis) != 0


def solve(basis: Array, vector: Array) -> Array:
    """H⁻¹ vector."""
    return times(basis, times(basis.T, vector))


def orthonormalise(gram: Array, noise: Array | None = None) -> tuple[Array, Array]:
    """Gram-Schmidt in the inner product `gram`. Returns the triangular basis, and the doubt in it.

    A combination v is given up, as a zero column, if its length is at most that of `noise @ v`. One that is
    lost in the rounding of `gram` itself is left for a later pass to decide, and makes the doubt large.
    It calls no LAPACK routine, so it vectorises under `vmap`.
    """
    n = len(gram)
    diagonal = small.diagonal(gram)
    unit = _inverse_root(diagonal, diagonal <= 0)
    gram = unit[:, None] * gram * unit[None]
    # Each vector is a row, followed by its image under `noise`, so that both are combined alike.
    vectors = jnp.where(unit[:, None] == 0, 0, jnp.eye(n, dtype=gram.dtype))
    if noise is not None:
        vectors = jnp.concatenate([vectors, unit[:, None] * noise.T], axis=1)
    if n <= _PANEL:
        vectors, _, growth = _orthonormalise_panel(vectors, gram, n)
    else:
        vectors, growth = _by_panels(vectors, gram)
    return unit[:, None] * vectors[:, :n].T, jnp.finfo(gram.dtype).eps * (1 + growth)


def _by_panels(vectors: Array, gram: Array) -> tuple[Array, Array]:
    """Orthonormalise many vectors a panel at a time, so that most of the work is in matrix products."""
    n = len(gram)
    padding = ((0, -n % _PANEL), (0, 0))
    vectors = jnp.pad(vectors, padding)
    rows = jnp.pad(gram, padding)

    def next_panel(used: Array, first: Array) -> tuple[Array, tuple[Array, Array]]:
        panel = jax.lax.dynamic_slice_in_dim(vectors, first, _PANEL)
        products = jax.lax.dynamic_slice_in_dim(rows, first, _PANEL)
        panel -= matmul(matmul(products, used[:, :n].T), used)
        within = matmul(matmul(panel[:, :n], gram), panel[:, :n].T)
        panel, trusted, growth = _orthonormalise_panel(panel, within, n)
        used = jax.lax.dynamic_update_slice_in_dim(used, jnp.where(trusted[:, None], panel, 0), first, 0)
        return used, (panel[:, :n], growth)

    panels, growth = jax.lax.scan(next_panel, jnp.zeros_like(vectors), jnp.arange(0, n, _PANEL))[1]
    return panels.reshape(-1, n)[:n], growth.sum()


def _by_cholesky(gram: Array, noise: Array) -> tuple[Array, Array]:
    """The same from two library calls, unless a column is in doubt. A GPU launches kernels for each step."""
    unit = jax.lax.rsqrt(small.diagonal(gram))
    eps = jnp.finfo(gram.dtype).eps
    lower = jax.lax.linalg.cholesky(unit[:, None] * gram * unit[None], symmetrize_input=False)
    eye = jnp.eye(len(gram), dtype=gram.dtype)
    inverse = jax.lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
    basis = unit[:, None] * inverse.T
    lengths = jnp.sum(inverse**2, axis=1)
    trusted = jnp.maximum(_ROUNDINGS * eps * lengths, jnp.sum(matmul(noise, basis) ** 2, axis=0)) < 0.5
    found = basis, eps * (1 + jnp.sum(lengths - 1))
    return when(~trusted.all(), lambda: orthonormalise(gram, noise), found, "dependent")


def _orthonormalise_panel(vectors: Array, products: Array, n: int) -> tuple[Array, Array, Array]:
    """Make the rows orthonormal, given their inner products. Their first n entries are the coefficients.

    Also returns which of them can be trusted, and by how much the coefficients' squares have grown.
    """
    width = len(products)
    rounding = _ROUNDINGS * float(jnp.finfo(products.dtype).eps)
    # The squared length that is lost in the rounding of `products`, and that in noise, are weighted sums.
    weights = np.zeros((2, width + vectors.shape[1]), products.dtype)
    weights[0, width : width + n] = rounding
    weights[1, width + n :] = 1

    def floors(row: Array) -> Array:
        return jnp.sum(weights * row[None] ** 2, axis=1)

    def is_trusted(j: Array, row: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(row, j, keepdims=False) > floors(row).max()

    system = small.eliminate(jnp.concatenate([products, vectors], axis=1), is_trusted)
    pivots = small.diagonal(system)
    lost, noise = jax.vmap(floors, out_axes=1)(system)
    squares = jnp.maximum(pivots, lost)
    given_up = squares <= noise
    lengths = _inverse_root(squares, given_up)
    growth = jnp.where(given_up, 0, lost * lengths**2 / rounding - 1).sum()
    return lengths[:, None] * system[:, width:], pivots > jnp.maximum(lost, noise), growth


def _inverse_root(squares: Array, cleared: Array) -> Array:
    """1 / √squares, or 0 where `cleared`, with finite derivatives."""
    return jnp.where(cleared, 0, jax.lax.rsqrt(jnp.where(cleared, 1, squares)))


@jit(static_argnums=1)
def _begin_factor(basis: Array, reuse: bool) -> Factor:
    zero = jnp.zeros((), basis.dtype)
    if not reuse:
        basis = jnp.diag(kept(basis).astype(basis.dtype))
    return Factor(
        basis, zero, jnp.zeros_like(basis[0]), jnp.array(False), zero, jnp.int32(0), jnp.array(True)
    )


@jit
def _improve(factor: Factor, sums: Expansion, frame: Frame, prior: Prior, limit: float) -> Factor:
    old = factor.basis
    eps = float(jnp.finfo(old.dtype).eps)
    gram = sums.hessian + prior.hessian_in(old)
    gram = jnp.where(kept(old)[:, None] & kept(old)[None], gram, 0)
    # A column is uncertain by our own arithmetic, by its rounding before it was centred, and by the prior's.
    noise = jnp.sqrt(
        eps**1.6 * sums.squares
        + (eps * jnp.resize(frame.centre * frame.scale, (len(old),))) ** 2 * sums.weight
        + 8 * len(old) * eps * small.diagonal(prior.precision)
    )
    if len(gram) <= _FEW_COLUMNS and not is_interpreted():
        change, doubt = orthonormalise(gram, noise[:, None] * old)
    else:
        change, doubt = if_serial(orthonormalise, _by_cholesky, gram, noise[:, None] * old)
    basis = matmul(old, change)
    # Later columns may have been built on one that is given up only now.
    cleared = jnp.where(kept(basis)[:, None], basis, 0)
    going = (doubt > limit) | (cleared != basis).any()
    going &= jnp.isfinite(doubt) & (factor.passes + 1 < _MAX_PASSES)
    return Factor(cleared, sums.cost, sums.gradient, sums.concave > 0, doubt, factor.passes + 1, going)
