"""What a method is: a quick way to the weighted sums of many queries, with a bound on their error."""

from typing import NamedTuple, Protocol

from jax import Array

from .. import polynomial
from ..batches import Order
from ..geometry import Geometry, Queries, Sample


class Sums(NamedTuple):
    """Sums over the light rows, with a last axis for the queries. Those of two sets of rows add up."""

    powers: Array  # (monomials φ of twice the degree, 1 + s, q) Σ w φ, and each Σ w²v φ
    rhs: Array  # (terms, r, q) Σ w φy
    error: Array  # (terms, 1 + s, q) how far `powers` may be off for each term's square, rounding aside


class Moments(NamedTuple):
    """Sums of the monomials in u = (x − centre) / unit. Each method chooses its centre and its unit."""

    sums: Sums
    centre: Array | None  # (d, q), or None for the queries themselves
    unit: Array  # (d, q) or (d, 1)
    rounding: Array | float = 1.0  # of each sum, in units of ε


class Method(Protocol):
    """A method that has been prepared for some rows. It is a pytree of arrays."""

    @property
    def batch(self) -> int:
        """The most queries in a batch of linear fits on a CPU."""

    @property
    def sees_every_row(self) -> bool:
        """Whether the sums include a row that `leave_out` hides, which must then be taken out again."""

    def moments(self, geometry: Geometry, rows: Sample, batch: Queries, real: Array) -> Moments:
        """The sums for a batch of queries, which come in the order that it gave."""


class Prepare(Protocol):
    """What makes the grid or the tree ready for some rows, and orders the wanted queries that it can serve.

    The first `positive` responses are never negative. Their sums come with those of the weights, and so get
    a bound on their error too.
    """

    def __call__(
        self, geometry: Geometry, rows: Sample, queries: Queries, wanted: Array | None, positive: int, /
    ) -> tuple[Method, Order]: ...


def columns(rows: Sample) -> tuple[Array, Array, Array]:
    """What the kernel multiplies, w and each wy, and what its square multiplies, each w²v."""
    w = rows.light[..., None]
    return w, w * rows.y, w**2 * rows.noise


def for_each_term(geometry: Geometry, error: Array) -> Array:
    """From a bound on the error for each of 1, u² and u⁴, one for each term's square."""
    return error[polynomial.exponents(len(geometry.low), geometry.degree).sum(axis=1)]
