"""Varying coefficients (Hastie and Tibshirani, 1993) by the grid or the tree.

The weights depend only on the coordinates. So each entry of XᵀWX and XᵀWy is a weighted sum of one column of
products, such as xⱼxₖ or xⱼy. A fast method finds such sums as it would for a local mean of many responses.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.compiled import jit
from .. import polynomial
from ..batches import Order, take
from ..geometry import Geometry, Queries, Sample
from ..problem import bounds
from .method import Method, Moments, Prepare, Sums

_PROBES = 65  # rows whose median is the centre of the terms


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Varying:
    """A fast method that has been prepared for the products, with the coordinates for its predictors."""

    means: Method
    geometry: Geometry  # of that local mean
    centre: Array  # (d,) the origin and the unit of the terms
    unit: Array

    batch = 2**15
    sees_every_row = True

    def moments(self, geometry: Geometry, rows: Sample, batch: Queries, real: Array) -> Moments:
        sums = self.means.moments(self.geometry, rows, _at_coordinates(batch), real).sums
        centre = jnp.broadcast_to(self.centre[:, None], batch.x.T.shape)
        return Moments(_unpack(geometry, sums), centre, self.unit[:, None])


def count_columns(geometry: Geometry, responses: int, noises: int) -> int:
    """How many columns of products are summed."""
    return len(_squares_first(geometry)) * (1 + noises) + geometry.terms * responses


def prepare(
    prepare_means: Prepare,
    geometry: Geometry,
    rows: Sample,
    queries: Queries,
    wanted: Array | None,
) -> tuple[Varying, Order]:
    """The method, and the queries that it can serve."""
    of_means, products, centre, unit = _products(geometry, rows)
    # A square is never negative, so the method can bound the error of its sum, as it does for the weights.
    squares = geometry.terms - 1
    means, order = prepare_means(of_means, products, _at_coordinates(queries), wanted, squares)
    return Varying(means, of_means, centre, unit), order


def _at_coordinates(queries: Queries) -> Queries:
    return queries._replace(x=queries.coordinates, coordinates=None)


def _squares_first(geometry: Geometry) -> np.ndarray:
    """An order of the monomials of twice the degree, which starts with the square of each term."""
    products = polynomial.products(len(geometry.low), geometry.degree)
    squares = np.diagonal(products)
    return np.concatenate([squares, np.setdiff1d(products, squares)])


@jit
def _products(geometry: Geometry, rows: Sample) -> tuple[Geometry, Sample, Array, Array]:
    """The local mean and its rows, and the centre and the unit of the terms."""
    probes = take(rows.x, np.linspace(0, len(rows.x) - 1, _PROBES).astype(np.int32))
    median = jnp.sort(jax.lax.stop_gradient(probes), axis=0)[_PROBES // 2]
    centre = jax.lax.pmax(median, geometry.axes)
    unit = geometry.unit(Queries(centre, rows.at[0]))

    u = polynomial.bounded((rows.x - centre[None, :]) / unit[None, :], geometry.degree)
    monomials = polynomial.monomials(u.T, 2 * geometry.degree).T
    powers = monomials[:, _squares_first(geometry)]
    # The first power is 1, whose sum is that of the weights themselves.
    responses = jnp.hstack([powers[:, 1:], _each_product(monomials[:, : geometry.terms], rows.y)])
    products = Sample(rows.at, None, responses, rows.weights, _each_product(powers, rows.noise))

    low, high = bounds(rows.at, geometry.axes)
    of_means = dataclasses.replace(geometry, low=low, high=high, degree=0, ridge=None)
    return of_means, products, centre, unit


def _each_product(first: Array, second: Array) -> Array:
    return jax.lax.collapse(first[:, :, None] * second[:, None, :], 1, 3)


@jit(light=True)
def _unpack(geometry: Geometry, sums: Sums) -> Sums:
    """The sums of the products, in their places in the normal equations."""
    order = _squares_first(geometry)
    terms = geometry.terms
    q = sums.powers.shape[-1]
    squares, of_noise = jnp.split(sums.powers[0], [terms])
    others, rhs = jnp.split(sums.rhs[0], [len(order) - terms])
    plain = jnp.concatenate([squares, others])[:, None]
    powers = jnp.concatenate([plain, of_noise.reshape(len(order), -1, q)], axis=1)

    error, error_of_noise = jnp.split(sums.error[0], [terms])
    error = jnp.concatenate([error[:, None], error_of_noise.reshape(len(order), -1, q)[:terms]], axis=1)
    return Sums(powers[np.argsort(order)], rhs.reshape(terms, -1, q), error)
