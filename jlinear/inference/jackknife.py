"""The jackknife sandwich: how θ moves when a row or a cluster is left out.

Leaving out a unit with score s and share A of the Hessian moves θ by (I − A)⁻¹ s. That is exact for least
squares, and one Newton step for other models. For rows it gives HC3, from MacKinnon and White (1985), "Some
heteroskedasticity-consistent covariance matrix estimators". For clusters it gives CV3, from MacKinnon,
Nielsen and Webb (2023), "Fast and reliable jackknife and bootstrap methods for cluster-robust inference".
"""

import jax
import jax.numpy as jnp
from jax import Array

from .._core.blocks import Rows, Totals, sum_blocks
from .._core.precision import matmul
from . import freedom
from .freedom import Influence
from .scores import Scores, is_spare, root_of_meat, root_of_sums

# The most rows, and the most clusters, whose shares are kept exactly.
_ROWS = 64
_CLUSTERS = 256
_BLOCK_ENTRIES = 2**18  # of the Hessians of the rows that are taken at a time


def of_rows(scores: Scores, copies: Array) -> tuple[Array, Influence]:
    """A root of the meat, and the influence. A row stands for `copies` units, which share its weight."""
    copies = jnp.maximum(copies, 1)
    leverages = scores.leverages / copies
    spare = is_spare(1 - leverages)
    left = jnp.where(spare, 1 - leverages, 1)
    # A row that fits itself has no residual, so it is taken to be as noisy as the others.
    dispersion = jnp.sum(scores.errors**2 / (left * copies)[None]) / jnp.sum(
        scores.own_curvatures.sum(axis=0), where=spare
    )
    meat = scores.total(jnp.where(spare, 1 / (copies * left**2), 0), jnp.where(spare, 0, dispersion))

    return root_of_meat(meat), _influence_of_rows(*jax.lax.stop_gradient((scores, leverages, copies)))


def _influence_of_rows(scores: Scores, leverages: Array, copies: Array) -> Influence:
    """Degrees of freedom need a guess at the rows' variances, and equal ones are what a sandwich doubts.

    The guess is that they rise with the leverage. So they do where the noise grows with x, where counts are
    overdispersed, and under survey weights.
    """
    noisiness = jnp.sqrt(jnp.maximum(leverages, 0))
    stretch = root_of_meat(scores.total(of_hessians=noisiness))
    factor = jax.lax.linalg.triangular_solve(stretch, scores.fit.factor, lower=True, transpose_a=True)
    rows = scores.rows._replace(weights=scores.weights * noisiness)
    scores = scores._replace(fit=scores.fit._replace(factor=factor), rows=rows)
    leverages = jnp.maximum(scores.leverages, 0) / copies

    # A kept row needs a share of rank 1.
    sizes = jnp.where((copies == 1) & (scores.model.outputs == 1), leverages, 0)
    sizes, heavy = jax.lax.top_k(sizes, freedom.room(len(sizes), _ROWS, len(stretch)))
    shares = matmul(scores.X[heavy], factor[: scores.X.shape[1]])
    shares *= jnp.sqrt(jnp.where(sizes > 0, scores.own_curvatures[0, heavy], 0))[:, None]
    inflation = jnp.where(is_spare(1 - sizes), jax.lax.rsqrt(1 - sizes), 0)
    rest = scores.total(of_hessians=leverages.at[heavy].add(-sizes))
    return Influence(stretch, shares[:, None], inflation[:, None], rest, jnp.zeros_like(rest))


def of_clusters(scores: Scores, groups: Array, size: int) -> tuple[Array, Influence]:
    """A root of the meat, and the influence. The groups are numbered below `size`."""
    basis = jnp.eye(scores.fit.factor.shape[1], dtype=scores.fit.factor.dtype)
    sums = jax.ops.segment_sum(scores.gradients, groups, size)
    traces = jax.ops.segment_sum(scores.leverages, groups, size)
    heavy = jax.lax.top_k(traces, freedom.room(size, _CLUSTERS, basis.shape[1]))[1]
    places = jnp.full(size, len(heavy), heavy.dtype).at[heavy].set(jnp.arange(len(heavy), dtype=heavy.dtype))

    hessians = _hessians(scores, places[groups], len(heavy))
    moves = matmul(_inverse_of_rest(hessians), sums[heavy][..., None])[..., 0]
    values, vectors = _eigenpairs(jax.lax.stop_gradient(hessians))
    spare = is_spare(1 - values)
    shares = jnp.where(spare, jnp.sqrt(jnp.maximum(values, 0)), 0)[..., None] * vectors
    inflation = jnp.where(spare, jax.lax.rsqrt(1 - values), 0)
    unseen = jax.lax.collapse(jnp.where(spare[..., None], 0, vectors), 0, 2)
    rest = jnp.zeros_like(hessians[0])

    if len(heavy) < size:
        light = places == len(heavy)
        along = jnp.where(light, _leverages_along(scores, groups, sums), 0)
        moves = (sums / (1 - along)[:, None]).at[heavy].set(moves)
        rest = scores.total(of_hessians=along[groups])
        unseen = jnp.vstack([unseen, jnp.where(light[:, None], _own_effects(scores, groups, size), 0)])
    influence = Influence(basis, shares, inflation, rest, matmul(unseen.T, unseen))
    return root_of_sums(moves), jax.lax.stop_gradient(influence)


def _hessians(scores: Scores, places: Array, count: int) -> Array:
    """The A of each of `count` clusters. A row whose place is `count` belongs to none of them."""
    size = scores.fit.factor.shape[1]
    # Each row makes a matrix, so few are taken at a time.
    block = min(len(places), max(1, _BLOCK_ENTRIES // size**2))

    def measure(rows: Rows) -> Totals:
        y, place = rows.y
        part = scores._replace(rows=rows._replace(y=y))
        products = matmul(part.whitened.transpose(1, 2, 0), part.bent.swapaxes(0, 1))
        return Totals(jax.ops.segment_sum(products, place, count))

    return sum_blocks(measure, scores.rows._replace(y=(scores.rows.y, places)), block).sums


def _eigenpairs(matrices: Array) -> tuple[Array, Array]:
    """Each symmetric matrix's eigenvalues, and its eigenvectors as rows. A failed fit's NaN is left out."""
    vectors, values = jax.lax.linalg.eigh(jnp.where(jnp.isfinite(matrices), matrices, 0))
    return values, vectors.mT


@jax.custom_jvp
def _inverse_of_rest(hessians: Array) -> Array:
    """(I − A)⁻¹, or 0 in a direction that the cluster determines alone."""
    values, vectors = _eigenpairs(hessians)
    inverses = jnp.where(is_spare(1 - values), 1 / (1 - values), 0)
    return matmul(vectors.mT, inverses[..., None] * vectors)


@_inverse_of_rest.defjvp
def _inverse_of_rest_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The eigenvectors have no derivative at equal eigenvalues, but the inverse has."""
    inverse = _inverse_of_rest(*primals)
    return inverse, matmul(inverse, matmul(tangents[0], inverse))


def _leverages_along(scores: Scores, groups: Array, sums: Array) -> Array:
    """sᵀ A s / sᵀ s for each cluster. In a light cluster, that number stands in for A."""
    moves = scores.moves(sums[groups])
    products = moves * scores.bend(moves)
    squares = jnp.sum(sums**2, axis=1)
    found = jax.ops.segment_sum(products.sum(axis=0), groups, len(sums)) / jnp.where(squares > 0, squares, 1)
    return jnp.where(is_spare(1 - found), found, 0)


def _own_effects(scores: Scores, groups: Array, size: int) -> Array:
    """The direction of each cluster's own intercept where the design has one, and otherwise 0."""
    bends = scores.bend(jnp.zeros_like(scores.z).at[0].set(1))
    directions = jax.ops.segment_sum(scores.in_basis(bends), groups, size)
    information = jax.ops.segment_sum(bends[0], groups, size)
    directions *= jax.lax.rsqrt(jnp.where(information > 0, information, 1))[:, None]
    return jnp.where(is_spare(1 - jnp.sum(directions**2, axis=1, keepdims=True)), 0, directions)
